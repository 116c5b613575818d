//! SVG: the drawing, and each picture embedded in it. Nothing outside the file is opened.

use image::metadata::Orientation;
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::roxmltree::{Document, ParsingOptions};
use resvg::usvg::{self, ImageHrefResolver, Options, Resolvers, Tree};

use crate::formats::document::inline::Inline;
use crate::pixels::{Channels, Raster};
use crate::sink::{Position, ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let bytes = without_byte_order_mark(bytes);
    // Other encodings differ only in text, which is not drawn.
    let text = String::from_utf8_lossy(&bytes);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let mut inline = Inline::default();
    let document = match Document::parse_with_options(text.trim_start(), options) {
        Ok(document) => document,
        Err(error) => {
            inline.read(sink, &bytes)?;
            return sink.decode(|_| Err(ReadError::broken("SVG picture")(error)));
        }
    };
    // Style sheets and foreign HTML show pictures too, though the renderer ignores them.
    for node in document.descendants() {
        let own_text = node.text().filter(|_| node.is_text());
        for value in node.attributes().map(|attribute| attribute.value()).chain(own_text) {
            inline.read(sink, value.as_bytes())?;
        }
    }
    sink.decode(|sink| draw(sink, &document))
}

fn draw(sink: &mut Sink, document: &Document) -> ReadResult {
    let max_pixels = sink.limits.max_pixels;
    let decode_data = ImageHrefResolver::default_data_resolver();
    let image_href = ImageHrefResolver {
        resolve_string: Box::new(|_, _, _| None),
        // An oversized picture has had its gap already, and must not be decoded here either.
        resolve_data: Box::new(move |mime, data, options, resolvers| {
            let size = imagesize::blob_size(&data).ok();
            let pixels = size.map_or(0, |size| size.width.saturating_mul(size.height) as u64);
            (pixels <= max_pixels).then(|| decode_data(mime, data, options, resolvers))?
        }),
    };
    let tree = match Tree::from_xmltree(document, &Options::default(), &Resolvers { image_href }) {
        Ok(tree) => tree,
        // It has no area, as sprite sheets do, or is outside SVG's namespace: nothing is drawn.
        Err(usvg::Error::InvalidSize | usvg::Error::ParsingFailed(_)) => return Ok(()),
        Err(error @ usvg::Error::ElementsLimitReached) => return Err(ReadError::over_limit(error)),
        Err(error) => return Err(ReadError::broken("SVG picture")(error)),
    };

    // A drawing can be shown at any size, so even an icon is drawn large.
    let (least_width, least_height) = sink.shape()?.least_source_size();
    let short_side = 2.0 * least_width.max(least_height) as f32;
    let (natural_width, natural_height) = (tree.size().width(), tree.size().height());
    let scale = short_side / natural_width.min(natural_height);
    let side = |natural: f32| (natural * scale).clamp(short_side, 4.0 * short_side).round();
    let (width, height) = (side(natural_width), side(natural_height));
    let canvas = Pixmap::new(width as u32, height as u32);
    let mut canvas = canvas.ok_or_else(|| ReadError::undecodable("the SVG picture has no size"))?;
    let fit = Transform::from_scale(width / natural_width, height / natural_height);
    resvg::render(&tree, fit, &mut canvas.as_mut());
    let samples = canvas.take_demultiplied();
    let raster = Raster::new(width as u32, height as u32, Channels::Rgba, samples)?;
    sink.add_picture(&raster, Orientation::NoTransforms, Position::default())
}
