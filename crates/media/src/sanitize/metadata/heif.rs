//! HEIC and AVIF. Metadata is overwritten with zeros and marked as unused, so that no offset changes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{APPENDED, CAMERA_DETAILS, DESCRIPTIONS, THUMBNAILS};
use crate::bytes::Fields;
use crate::formats::picture::heif::boxes;
use crate::sanitize::Removed;

/// The type of a box or an item that readers pass over.
const UNUSED: &[u8; 4] = b"free";

struct Eraser<'a> {
    file: &'a [u8],
    copy: Vec<u8>,
    removed: &'a mut Removed,
}

pub(super) fn strip(file: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    let mut eraser = Eraser { file, copy: file.to_vec(), removed };
    let own = Vec::from_iter(boxes(file).skip(1).take_while(|(kind, _)| kind != b"ftyp"));
    let last =
        own.iter().rposition(|(kind, _)| matches!(*kind, b"meta" | b"moov" | b"moof" | b"mdat"))?;
    for (kind, body) in &own[..=last] {
        match *kind {
            b"meta" => eraser.erase_items(body.after(4))?,
            b"moov" => eraser.erase_user_data(body, 1),
            b"moof" | b"mdat" => {}
            _ => eraser.erase_box(kind, body),
        }
    }
    let end = eraser.span(own[last].1).end;
    eraser.removed.extend((end < file.len()).then_some(APPENDED));
    eraser.copy.truncate(end);
    Some(eraser.copy)
}

impl Eraser<'_> {
    /// Where a slice of the file lies in it.
    fn span(&self, piece: &[u8]) -> Range<usize> {
        let start = piece.as_ptr().addr().wrapping_sub(self.file.as_ptr().addr());
        start..start.wrapping_add(piece.len())
    }

    fn overwrite(&mut self, piece: &[u8], bytes: impl IntoIterator<Item = u8>) {
        let span = self.span(piece);
        self.copy.get_mut(span).into_iter().flatten().zip(bytes).for_each(|(old, new)| *old = new);
    }

    fn erase_box(&mut self, kind: &[u8], body: &[u8]) {
        self.removed.extend(body.iter().any(|byte| *byte != 0).then_some(DESCRIPTIONS));
        self.overwrite(kind, *UNUSED);
        self.overwrite(body, std::iter::repeat(0));
    }

    /// In a movie or, one level further in, in its tracks.
    fn erase_user_data(&mut self, content: &[u8], levels: u32) {
        for (kind, body) in boxes(content) {
            match kind {
                b"udta" | b"meta" | b"uuid" => self.erase_box(kind, body),
                b"trak" if levels > 0 => self.erase_user_data(body, levels - 1),
                _ => {}
            }
        }
    }

    fn erase_items(&mut self, meta: &[u8]) -> Option<()> {
        let child =
            |wanted: &[u8]| boxes(meta).find(|(kind, _)| *kind == wanted).map(|(_, body)| body);
        let id_bytes = |body: &[u8], first_wide_version: u8| {
            if body.first() < Some(&first_wide_version) { 2 } else { 4 }
        };
        let mut doomed = BTreeMap::new();
        let references = child(b"iref").unwrap_or_default();
        for (kind, mut reference) in boxes(references.after(4)).filter(|(kind, _)| kind == b"thmb")
        {
            doomed.insert(take_number(&mut reference, id_bytes(references, 1))?, THUMBNAILS);
            self.overwrite(kind, *UNUSED);
        }
        let list = child(b"iinf").unwrap_or_default();
        for (_, entry) in boxes(list.after(4 + id_bytes(list, 1))) {
            let mut rest = entry.after(4);
            let (id, kind) = (take_number(&mut rest, id_bytes(entry, 3))?, rest.span(2, 4)?);
            match kind {
                b"Exif" => _ = doomed.insert(id, CAMERA_DETAILS),
                b"mime" | b"uri " => _ = doomed.insert(id, DESCRIPTIONS),
                _ if !doomed.contains_key(&id) => continue,
                _ => {}
            }
            self.overwrite(kind, *UNUSED);
        }
        let properties =
            boxes(child(b"iprp").unwrap_or_default()).filter(|(kind, _)| kind == b"ipco");
        for (kind, body) in properties
            .flat_map(|(_, list)| boxes(list))
            .filter(|(kind, _)| matches!(*kind, b"udes" | b"uuid"))
        {
            self.erase_box(kind, body);
        }
        self.removed.extend(doomed.values());
        if doomed.is_empty() {
            Some(())
        } else {
            self.erase_data(child(b"iloc")?, child(b"idat").unwrap_or_default(), &doomed)
        }
    }

    /// `locations` says where each item's data lies: in the file, or in `inline_data`.
    fn erase_data(
        &mut self,
        mut locations: &[u8],
        inline_data: &[u8],
        doomed: &BTreeMap<usize, &str>,
    ) -> Option<()> {
        let mut take = |bytes: usize| take_number(&mut locations, bytes);
        let (version, sizes) = (take(4)? >> 24, take(2)?);
        let [offset_bytes, length_bytes, base_bytes, index_bytes] =
            [12, 8, 4, 0].map(|shift| sizes >> shift & 15);
        let (id_bytes, is_extended) = (if version < 2 { 2 } else { 4 }, usize::from(version > 0));
        let mut erased_bytes = 0;
        for _ in 0..take(id_bytes)? {
            let (id, method, _reference, base) =
                (take(id_bytes)?, take(2 * is_extended)? & 15, take(2)?, take(base_bytes)?);
            // Extents with no fields are all the same.
            for _ in 0..take(2)?.min(if offset_bytes + length_bytes == 0 { 1 } else { usize::MAX })
            {
                let (_index, offset, length) =
                    (take(index_bytes * is_extended)?, take(offset_bytes)?, take(length_bytes)?);
                if doomed.contains_key(&id) {
                    let source = *[self.file, inline_data].get(method)?;
                    let data = source.after(base.saturating_add(offset)).up_to(if length == 0 {
                        usize::MAX
                    } else {
                        length
                    });
                    erased_bytes = Some(erased_bytes + data.len())
                        .filter(|total| *total <= self.file.len())?;
                    self.overwrite(data, std::iter::repeat(0));
                }
            }
        }
        Some(())
    }
}

fn take_number(rest: &mut &[u8], bytes: usize) -> Option<usize> {
    Some(rest.split_off(..bytes)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}
