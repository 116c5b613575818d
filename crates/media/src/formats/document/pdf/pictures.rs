//! Each picture in a PDF, on its own, and then the parts of a page that are made of several.
//!
//! Following the pages' drawing instructions gives a picture's page and which way up it is shown.
//! A second pass takes those that no page draws by default: in patterns, hidden layers and the
//! other states of form fields.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use hayro::RenderCache;
use hayro_interpret::font::GlyphRun;
use hayro_interpret::kurbo::{Affine, BezPath, Rect, Shape};
use hayro_interpret::{
    BlendMode, CacheKey, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps,
    InterpreterCache, InterpreterSettings, SoftMask, TransformExt, interpret, interpret_page,
};
use hayro_syntax::Pdf;
use hayro_syntax::content::TypedIter;
use hayro_syntax::content::ops::TypedInstruction;
use hayro_syntax::object::{Dict, Name, Object, Stream};
use hayro_syntax::page::Resources;
use hayro_syntax::xref::XRef;

use super::mosaics::{self, Layout};
use super::raster::{decode, orientation, undecodable};
use super::{each_dict, has_name};
use crate::bytes::Fields;
use crate::sink::{Position, ReadError, ReadResult, Sink, catch_panic};

/// The interpreter takes its hidden layers from a document. This one has none.
const WITHOUT_LAYERS: &[u8] = b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n\
    2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n3 0 obj<</Type/Page/Parent 2 0 R>>endobj\n\
    trailer<</Root 1 0 R>>";

pub(super) fn read(sink: &mut Sink, pdf: &Pdf) -> ReadResult {
    let blank = Pdf::new(WITHOUT_LAYERS.to_vec());
    let blank = blank.map_err(|_| ReadError::undecodable("internal error (no blank PDF)"))?;
    let (cache, render_cache) = (InterpreterCache::new(), RenderCache::new());
    let mut collector = Collector {
        sink,
        position: Position::default(),
        seen: HashMap::new(),
        layout: Layout::default(),
        end: Ok(()),
    };
    let streams = || pdf.objects().into_iter().filter_map(Object::into_stream);
    let pictures: HashSet<_> = streams().filter(is_picture).map(|stream| stream.obj_id()).collect();

    for (number, page) in (1..).zip(pdf.pages().iter()) {
        let content = page.page_stream().unwrap_or_default();
        collector.sink.spend_expanded(content.len() as u64)?;
        let has_inline = has_inline_picture(content);
        let may_show_stamp = !pictures.is_empty() && page.raw().contains_key("Annots");
        if !has_inline && !may_show_stamp && mosaics::is_plain_text(content) {
            continue;
        }
        collector.layout = Layout::of(page);
        let upright = page.initial_transform(true).to_kurbo();
        collector.draw(Position::page(number), has_inline, |collector| {
            interpret_page(page, &mut context(upright, &cache, blank.xref()), collector);
        })?;
        let (layout, position) = (std::mem::take(&mut collector.layout), Position::page(number));
        collector
            .sink
            .catch_gap_at(position, |sink| layout.render(sink, page, &render_cache, position))?;
    }

    let mut draw = |collector: &mut Collector, content: &[u8], resources: &Resources<'_>| {
        collector.draw(Position::default(), true, |collector| {
            let cache = InterpreterCache::new();
            let mut context = context(Affine::FLIP_Y, &cache, blank.xref());
            interpret(TypedIter::new(content), resources, &mut context, collector);
        })
    };
    for object in pdf.objects() {
        let mut own_streams = Vec::new();
        each_dict(&object, 0, &mut |dict| {
            if let Some(glyphs) = dict.get::<Dict>("CharProcs") {
                own_streams.extend(glyphs.keys().filter_map(|key| glyphs.get::<Stream>(key)));
            }
            let named = dict.keys().filter(|key| {
                dict.get_ref(key).is_some_and(|target| pictures.contains(&target.into()))
                    && !is_mask_key(dict, key)
            });
            named.into_iter().try_for_each(|key| collector.draw_named(dict, &key, &mut draw))
        })?;
        // Forms and patterns both have a bounding box.
        own_streams
            .extend(object.into_stream().filter(|stream| stream.dict().contains_key("BBox")));
        for stream in own_streams {
            let Ok(content) = stream.decoded_data() else { continue };
            collector.sink.spend_expanded(content.len() as u64)?;
            if has_inline_picture(&content) {
                let resources = Resources::new(stream.dict().get("Resources").unwrap_or_default());
                draw(&mut collector, &content, &resources)?;
            }
        }
    }
    Ok(())
}

fn context<'a>(transform: Affine, cache: &InterpreterCache<'a>, xref: &'a XRef) -> Context<'a> {
    let everywhere = Rect::new(-1e6, -1e6, 1e6, 1e6);
    Context::new(transform, everywhere, cache, xref, InterpreterSettings::default())
}

fn is_picture(stream: &Stream<'_>) -> bool {
    has_name(stream.dict(), "Subtype", "Image")
}

/// A picture's mask is judged as part of that picture.
fn is_mask_key(dict: &Dict<'_>, key: &Name<'_>) -> bool {
    matches!(&**key, b"SMask" | b"Mask") && has_name(dict, "Subtype", "Image")
}

fn has_inline_picture(content: &[u8]) -> bool {
    let mut instructions = TypedIter::new(if content.holds(b"BI") { content } else { &[] });
    while let Some(instruction) = instructions.next() {
        if matches!(instruction, TypedInstruction::InlineImage(_)) {
            return true;
        }
    }
    false
}

/// A drawing surface that keeps only the pictures, and where things lie.
struct Collector<'w, 'j> {
    sink: &'w mut Sink<'j>,
    position: Position,
    /// Each picture's number, if it was judged, and the last page that showed it.
    seen: HashMap<u128, (Option<u32>, Option<u32>)>,
    layout: Layout,
    /// The interpreter cannot be stopped, so a fault that ends the walk waits here.
    end: ReadResult,
}

type Draw<'d> = dyn FnMut(&mut Collector, &[u8], &Resources<'_>) -> ReadResult + 'd;

impl Collector<'_, '_> {
    /// If the interpreter gives up, that is a gap only when no later pass can make up for it.
    fn draw(
        &mut self,
        position: Position,
        is_last_chance: bool,
        run: impl FnOnce(&mut Self),
    ) -> ReadResult {
        self.position = position;
        let drawn = catch_panic(|| {
            run(self);
            Ok(())
        });
        std::mem::replace(&mut self.end, Ok(()))?;
        self.sink.catch_gap_at(position, |_| if is_last_chance { drawn } else { Ok(()) })
    }

    /// The interpreter decodes only what it draws, so any dictionary that names the picture
    /// stands in for a page's resources.
    fn draw_named(&mut self, dict: &Dict<'_>, key: &Name<'_>, draw: &mut Draw) -> ReadResult {
        let Some(picture) = dict.get::<Stream>(key) else { return Ok(()) };
        if self.seen.contains_key(&picture.cache_key()) {
            return Ok(());
        }
        let escaped = key.iter().fold(String::new(), |mut name, byte| {
            let _ = write!(name, "#{byte:02x}");
            name
        });
        let resources = Resources { x_objects: dict.clone(), ..Resources::new(Dict::empty()) };
        draw(self, format!("/{escaped} Do").as_bytes(), &resources)?;
        if self.seen.insert(picture.cache_key(), (None, None)).is_none() {
            self.sink.catch_gap(|_| Err(undecodable(&picture)))?;
        }
        Ok(())
    }
}

impl<'a> Device<'a> for Collector<'_, '_> {
    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        if self.end.is_err() {
            return;
        }
        let (position, key) = (self.position, image.cache_key());
        let pixels = Rect::new(0.0, 0.0, image.width().into(), image.height().into());
        self.layout.add_picture(props.transform.transform_rect_bbox(pixels));
        if let Some((number, page)) = self.seen.get_mut(&key) {
            if let Some(number) = number.filter(|_| {
                position.page.is_some() && std::mem::replace(page, position.page) != position.page
            }) {
                self.end = self.sink.add_copy(number, position);
            }
            return;
        }
        self.sink.take_last_picture();
        self.end = self.sink.catch_gap_at(position, |sink| match decode(sink, &image) {
            Ok(Some(raster)) => sink.add_picture(&raster, orientation(props.transform), position),
            // The renderer would stumble over the same picture.
            decoded => decoded.map(drop).inspect_err(|_| self.layout = Layout::default()),
        });
        self.seen.insert(key, (self.sink.take_last_picture(), position.page));
    }

    fn draw_path(&mut self, path: &BezPath, props: DrawProps<'a>, _: &DrawMode) {
        self.layout
            .add_shape(props.transform.transform_rect_bbox(path.bounding_box()), &props.paint);
    }

    fn draw_glyph_run(&mut self, _: &GlyphRun<'_, 'a>, _: DrawProps<'a>, _: &DrawMode) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode) {}
    fn pop_clip(&mut self) {}
    fn pop_transparency_group(&mut self) {}
}
