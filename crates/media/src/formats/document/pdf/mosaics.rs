//! The parts of a page where pictures or coloured shapes join up. Scanners and printer drivers cut
//! a picture into strips or tiles, none of which shows anything alone, so these parts are rendered.

use std::collections::HashSet;

use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::vello_cpu::{Pixmap, RasterizerSettings, RenderContext, Resources, TargetInit};
use hayro::{RenderCache, RenderSettings, render_into};
use hayro_interpret::kurbo::{Affine, Rect};
use hayro_interpret::pattern::Pattern;
use hayro_interpret::{InterpreterSettings, Paint, TransformExt};
use hayro_syntax::content::TypedIter;
use hayro_syntax::content::ops::TypedInstruction;
use hayro_syntax::page::Page;
use image::metadata::Orientation;

use crate::pixels::{Channels, Raster};
use crate::sink::{Position, ReadResult, Sink};

/// Shapes in fewer colours than this are a table, a chart or a logo.
const LEAST_COLOURS: usize = 12;
/// Pieces join across a gap of this many points.
const GAP: f64 = 6.0;
/// What is smaller on the page, in points, is an icon.
const LEAST_SIDE: f64 = 24.0;
/// With more separate groups than this, the page counts as one.
const MAX_GROUPS: usize = 256;
/// Only the largest are rendered on their own, and the rest together.
const MAX_RENDERED: usize = 8;

/// Whether a page's own instructions rule out a picture, which spares loading its fonts.
pub(super) fn is_plain_text(content: &[u8]) -> bool {
    use TypedInstruction::*;
    let (mut instructions, mut colours) = (TypedIter::new(content), HashSet::new());
    while let Some(instruction) = instructions.next() {
        match instruction {
            XObject(_) | Shading(_) | NonStrokeColorNamed(_) => return false,
            NonStrokeColor(_)
            | NonStrokeColorDeviceRgb(_)
            | NonStrokeColorDeviceGray(_)
            | NonStrokeColorCmyk(_)
            | StrokeColor(_)
            | StrokeColorDeviceRgb(_)
            | StrokeColorDeviceGray(_)
            | StrokeColorCmyk(_) => {
                colours.insert(format!("{instruction:?}"));
            }
            _ => {}
        }
    }
    colours.len() < LEAST_COLOURS
}

/// Pieces that touch.
struct Group {
    bounds: Rect,
    /// It is rendered once this reaches [`LEAST_COLOURS`].
    weight: usize,
    colours: Vec<[u8; 4]>,
}

/// Where things lie on one page. The default is a page without area, on which nothing does.
#[derive(Default)]
pub(super) struct Layout {
    page: Rect,
    /// Pictures, shapes and backgrounds, kept apart so that a background does not join everything.
    layers: [Vec<Group>; 3],
}

impl Layout {
    pub fn of(page: &Page<'_>) -> Self {
        let (width, height) = page.render_dimensions();
        Self { page: Rect::new(0.0, 0.0, width.into(), height.into()), ..Self::default() }
    }

    pub fn add_picture(&mut self, bounds: Rect) {
        self.add(0, Group { bounds, weight: LEAST_COLOURS / 2, colours: Vec::new() });
    }

    pub fn add_shape(&mut self, bounds: Rect, paint: &Paint<'_>) {
        let (weight, colours) = match paint {
            Paint::Color(colour) => (0, vec![colour.to_rgba().to_rgba8()]),
            Paint::Pattern(pattern) if matches!(**pattern, Pattern::Shading(_)) => {
                (LEAST_COLOURS / 4, Vec::new())
            }
            Paint::Pattern(_) => (LEAST_COLOURS / 2, Vec::new()),
        };
        self.add(1, Group { bounds, weight, colours });
    }

    fn add(&mut self, layer: usize, mut new: Group) {
        new.bounds = new.bounds.intersect(self.page);
        if !new.bounds.is_finite() || new.bounds.size().max_side() <= 0.0 {
            return;
        }
        let is_background = new.bounds.area() > 0.6 * self.page.area();
        let groups = &mut self.layers[if is_background { 2 } else { layer }];
        let is_crowded = groups.len() >= MAX_GROUPS;
        while let Some(at) = groups
            .iter()
            .rposition(|group| is_crowded || group.bounds.inflate(GAP, GAP).overlaps(new.bounds))
        {
            let mut other = groups.swap_remove(at);
            for colour in new.colours {
                if other.colours.len() < LEAST_COLOURS && !other.colours.contains(&colour) {
                    other.colours.push(colour);
                }
            }
            new = Group {
                bounds: new.bounds.union(other.bounds),
                weight: new.weight + other.weight,
                ..other
            };
        }
        groups.push(new);
    }

    pub fn render<'a>(
        self,
        sink: &mut Sink,
        page: &'a Page<'a>,
        cache: &RenderCache<'a>,
        position: Position,
    ) -> ReadResult {
        let groups = self
            .layers
            .into_iter()
            .flatten()
            .filter(|group| group.weight + group.colours.len() >= LEAST_COLOURS);
        let mut regions: Vec<Rect> = groups
            .map(|group| group.bounds)
            .filter(|group| group.size().min_side() >= LEAST_SIDE)
            .collect();
        regions.sort_by(|a, b| b.area().total_cmp(&a.area()));
        let rest = regions.drain(regions.len().min(MAX_RENDERED)..).reduce(|a, b| a.union(b));
        for region in regions.into_iter().chain(rest) {
            let short_side = f64::from(2 * sink.shape()?.least_source_size().0);
            let scale = short_side / region.size().min_side();
            let [width, height] = [region.width(), region.height()]
                .map(|side| (side * scale).min(8.0 * short_side) as u16);
            let fit = Affine::scale_non_uniform(
                f64::from(width) / region.width(),
                f64::from(height) / region.height(),
            );
            let transform = fit.pre_translate(-region.origin().to_vec2())
                * page.initial_transform(true).to_kurbo();
            // Smoothed edges would leave a pale seam between each two pieces.
            let settings =
                RenderSettings { aliasing_threshold: Some(1), ..RenderSettings::default() };
            let (mut context, mut pixmap) =
                (RenderContext::new(width, height), Pixmap::new(width, height));
            render_into(
                page,
                cache,
                &InterpreterSettings::default(),
                &settings,
                &mut context,
                transform,
            );
            context.flush();
            let on_white = RasterizerSettings {
                target_init: TargetInit::Clear(WHITE),
                ..RasterizerSettings::default()
            };
            context.render_with(&mut pixmap, &mut Resources::default(), on_white);
            let raster = Raster::new(
                width.into(),
                height.into(),
                Channels::Rgba,
                pixmap.data_as_u8_slice().to_vec(),
            )?;
            sink.add_picture(&raster, Orientation::NoTransforms, position)?;
        }
        Ok(())
    }
}
