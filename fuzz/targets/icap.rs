//! The ICAP parser must read the same requests however the network cuts them up.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/listeners/icap/message.rs"]
mod message;

use futures_util::FutureExt;
use message::{Chunk, Chunks, Request};
use tokio::io::BufReader;

/// Each request with its body, up to the first that is refused.
async fn requests(bytes: &[u8], buffer_bytes: usize) -> Vec<(Request, Vec<u8>)> {
    let (mut input, mut all) = (BufReader::with_capacity(buffer_bytes, bytes), Vec::new());
    while let Ok(request) = Request::read(&mut input).await {
        let (mut chunks, mut body, mut has_more) =
            (Chunks::default(), Vec::new(), request.has_body);
        while has_more {
            match chunks.next(&mut input).await {
                Ok(Chunk::Data(data)) => body.extend(data),
                Ok(Chunk::End { .. }) => has_more = false,
                Err(_) => return all,
            }
        }
        all.push((request, body));
    }
    all
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [buffer_bytes, bytes @ ..] = input {
        let read = |size| requests(bytes, size).now_or_never().expect("all input is there");
        assert_eq!(read(1 << 16), read(1 + usize::from(*buffer_bytes)));
    }
});
