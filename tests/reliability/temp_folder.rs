//! clamd answers OK to many files that it has no room to unpack.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn start_with_temp_disk(options: &str, settings: &[(&str, &str)]) -> Server {
    let mut server = Server::prepare(settings);
    // clamd runs as another user.
    fs::set_permissions(server.dir.path(), Permissions::from_mode(0o755)).unwrap();
    server.set("virus.temp_dir", server.dir.path().join("temp").display());
    launch_with_small_disk(&mut server, "temp", options);
    server.wait_until_ready();
    server
}

/// A cabinet, which only clamd unpacks, with `padding_blocks` of 32 KiB of zeros before EICAR.
fn cabinet(padding_blocks: u16) -> Vec<u8> {
    let member = [vec![0; usize::from(padding_blocks) << 15], eicar()].concat();
    let mut blocks = Vec::new();
    for block in member.chunks(1 << 15) {
        let mut packer = flate2::write::DeflateEncoder::new(b"CK".to_vec(), Default::default());
        packer.write_all(block).unwrap();
        let packed = packer.finish().unwrap();
        let sizes = [packed.len(), block.len()].map(|size| (size as u16).to_le_bytes());
        blocks.extend([&[0; 4], sizes.as_flattened(), &packed].concat());
    }
    let (file_at, blocks_at): (u32, u32) = (44, 62);
    let whole_bytes = blocks_at + blocks.len() as u32;
    // Version 1.3, one folder, one file, no flags.
    let header = [0, whole_bytes, 0, file_at, 0, 0x0001_0103, 1, 0];
    // Its blocks are compressed by method 1, MSZIP.
    let folder = [blocks_at, 1 << 16 | (u32::from(padding_blocks) + 1)];
    let file = [member.len() as u32, 0, 0, 0];
    let words = [&header[..], &folder, &file].concat().into_iter().flat_map(u32::to_le_bytes);
    [b"MSCF", &words.collect::<Vec<u8>>()[..], b"a\0", &blocks].concat()
}

#[test]
fn a_file_that_unpacks_to_more_than_fits_is_failed_and_never_clean() {
    let server = start_with_temp_disk("size=48m", &[("scan.unreadable", "allow")]);
    let account = server.account("pro");
    let scan = |file: &[u8]| account.submit("?wait=60", file, &[VIRUS_ONLY]).ok();
    let program = fs::read("/usr/share/clamav-testfiles/clam.exe").unwrap();
    // clamd would remember a self-extracting cabinet as clean, and say so at the next try.
    for stub in [Vec::new(), [&program[..200], &[0; 2000]].concat()] {
        assert_eq!(scan(&[stub.clone(), cabinet(100)].concat())["verdict"], "infected");
        let too_large = scan(&[stub, cabinet(2000)].concat());
        assert_eq!(too_large["verdict"], "failed");
        let gap = &account.report(&text(&too_large["scan_id"]))["gaps"][0];
        assert!(text(&gap["message"]).contains("temporary space"), "{gap}");
    }
    assert_eq!(scan(&unique_file())["verdict"], "clean");
}

#[test]
fn scans_wait_while_the_folder_is_out_of_blocks_or_inodes() {
    let settings = [("scan.outage_grace_secs", "600")];
    let server = start_with_temp_disk("size=48m,nr_inodes=4000", &settings);
    let (account, ballast) = (server.account("pro"), from_outside(&server, "temp/ballast"));
    // Each leaves room for clamd's copy of the file, and no more.
    let use_up_blocks = || {
        let mut file = File::create(ballast.join("blocks")).unwrap();
        file.write_all(&vec![0; 48 << 20]).unwrap_err();
        file.set_len(file.metadata().unwrap().len() - 4096).unwrap();
    };
    let use_up_inodes = || {
        (0..).find(|number| File::create(ballast.join(number.to_string())).is_err());
        fs::remove_file(ballast.join("0")).unwrap();
    };
    for (blocks, use_up) in [(1, &use_up_blocks as &dyn Fn()), (2, &use_up_inodes)] {
        fs::create_dir(&ballast).unwrap();
        use_up();
        let id = account.start_scan(&cabinet(blocks), &[VIRUS_ONLY]);
        let refusal = eventually("the engine to be down", || {
            Some(account.get("/readyz")).filter(|reply| reply.status == 503)
        });
        assert!(refusal.expect(503).to_string().contains("virus.temp_dir"));
        assert_ne!(account.get(&format!("/v1/scan/{id}?wait=1")).ok()["status"], "complete");

        fs::remove_dir_all(&ballast).unwrap();
        assert_eq!(account.finished(&id)["verdict"], "infected");
        server.wait_until_ready();
    }
}
