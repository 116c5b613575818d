//! The multipart repair must give the same body however the network cuts it up.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/http/multipart/head.rs"]
mod head;
#[path = "../../src/http/multipart/repair.rs"]
mod repair;

use std::pin::Pin;

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt, stream};

type Chunks = Pin<Box<dyn Stream<Item = Result<Bytes, PayloadError>>>>;

/// The tidy body and its parts' names, or `None` if it is refused.
fn repaired(body: &[u8], chunk_bytes: usize) -> Option<(Vec<u8>, Vec<String>)> {
    let chunks: Vec<Bytes> = body.chunks(chunk_bytes).map(Bytes::copy_from_slice).collect();
    let chunks: Chunks = Box::pin(stream::iter(chunks.into_iter().map(Ok)));
    let (repair, heads) = repair::Repair::new(Payload::from(chunks), b"cut", "tidy".into(), 100);
    let output = repair.try_collect::<Vec<Bytes>>().now_or_never().expect("all input is there");
    Some((output.ok()?.concat(), heads.take().into_iter().map(|head| head.name).collect()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [chunk_bytes, body @ ..] = input {
        assert_eq!(repaired(body, usize::MAX), repaired(body, 1 + usize::from(*chunk_bytes)));
    }
});
