//! Sampling, and what ffmpeg is allowed to do.

use cordon_domain::GapReason;
use cordon_media::WalkLimits;

use crate::forms::{self, H264};
use crate::support::*;

/// Every frame differs from the one before.
fn test_pattern(source: &str, options: &str, extension: &str) -> Vec<u8> {
    let command = format!("ffmpeg -v error -f lavfi -i {source} {options} out.{extension}");
    forms::run(&command, &[], &format!("out.{extension}"))
}

fn seconds(seen: &Seen) -> Vec<f64> {
    assert_eq!((&seen.gaps, seen.walk.is_sampled), (&Vec::new(), true));
    seen.pictures.iter().map(|picture| picture.info.location.second.unwrap()).collect()
}

#[test]
fn a_frame_is_taken_each_second_and_at_the_end() {
    let video = test_pattern("testsrc2=s=96x96:r=10:d=6", H264, "mp4");
    assert_eq!(seconds(&see(&video)), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 5.9]);
}

#[test]
fn a_large_video_hides_no_flash_in_frames_that_nothing_refers_to() {
    // With 16 such frames in a row, the flash lies wholly among them.
    for frames in ["bframes=3", "bframes=16:b-pyramid=none"] {
        let overlay = "[1]scale=1280:720[p];[0][p]overlay=enable='between(n,104,112)'";
        let video = forms::run(
            &format!(
                "ffmpeg -v error -f lavfi -i testsrc2=s=1280x720:r=30:d=7 -i in -filter_complex {overlay} \
                 -c:v libx264 -preset superfast -x264-params {frames}:b-adapt=0:scenecut=0 out.mp4"
            ),
            &[("in", &FLAGGED)],
            "out.mp4",
        );
        let seen = see(&video);
        let (flash, seconds) = (seen.shows(&FLAGGED).second.unwrap(), seconds(&seen));
        assert!((3.4..3.8).contains(&flash) && seconds.is_sorted_by(|a, b| a < b), "{seconds:?}");
        assert_eq!(seconds.last(), Some(&6.967));
    }
}

#[test]
fn a_large_videos_frames_are_the_same_as_when_decoded_in_full() {
    let encoding = "-c:v libx264 -preset superfast -crf 45 -bf 0";
    let long = test_pattern("testsrc2=s=1280x720:r=30:d=7", encoding, "mp4");
    // Too short for any frame to be left out.
    let short =
        forms::run("ffmpeg -v error -i in -t 5 -c copy out.mp4", &[("in", &long)], "out.mp4");
    let [quick, full] = [long, short].map(|video| {
        let seen = see(&video);
        seen.pictures[seconds(&seen).iter().position(|it| *it == 4.0).unwrap()].rgb.clone()
    });
    assert!(!full.is_empty() && quick == full);
}

#[test]
fn a_flash_between_two_samples_is_seen_in_a_calm_video_and_in_a_busy_one() {
    for source in ["color=c=gray:", "testsrc2="] {
        for start in [3.04, 3.16, 3.28] {
            let overlay = format!(
                "[1]scale=224:224[p];[0][p]overlay=enable='between(t,{start},{start}+0.7)'"
            );
            let options = format!(
                "-f lavfi -i {source}s=224x224:r=25:d=6 -i in -filter_complex {overlay} {H264}"
            );
            let video = forms::run(
                &format!("ffmpeg -v error {options} out.mp4"),
                &[("in", &FLAGGED)],
                "out.mp4",
            );
            assert!((3.0..4.0).contains(&see(&video).shows(&FLAGGED).second.unwrap()));
        }
    }
}

#[test]
fn a_clip_under_a_second_gives_more_than_its_first_frame() {
    assert!(seconds(&see(&test_pattern("testsrc2=s=96x96:r=10:d=0.9", H264, "mp4"))).len() >= 4);
}

#[test]
fn two_hours_are_sampled_evenly_with_dense_or_sparse_key_frames() {
    for key_interval in [5, 9999] {
        let options = format!("{H264} -g {key_interval} -sc_threshold 0");
        let video = test_pattern("testsrc2=s=64x64:r=0.5:d=7200", &options, "mkv");
        let taken = seconds(&see_within(
            WalkLimits { max_video_frames: 40, ..WalkLimits::default() },
            &video,
        ));
        assert!((36..=41).contains(&taken.len()) && taken[taken.len() - 1] > 6900.0, "{taken:?}");
        assert!(
            taken[..taken.len() - 1]
                .windows(2)
                .all(|pair| (160.0..220.0).contains(&(pair[1] - pair[0])))
        );
    }
}

#[test]
fn a_stray_timestamp_does_not_thin_the_sample() {
    let options = format!("-vf setpts='if(eq(N,9),90000/TB,PTS)' -vsync passthrough {H264}");
    let video = test_pattern("testsrc2=s=96x96:r=1:d=10", &options, "mkv");
    assert_eq!(seconds(&see(&video)).len(), 10);
}

#[test]
fn a_frame_that_stays_on_screen_is_taken_wherever_it_begins() {
    let times = "settb=0.001,setpts='if(lt(N,2),N/2,N+30)/TB'";
    let filters = format!("loop=3:1,{times},drawbox=t=fill:c=black:enable='not(eq(n,1))'");
    let video = forms::ffmpeg(&FLAGGED, &format!("-vf {filters} -vsync vfr -r 10 {H264}"), "mkv");
    assert_eq!(see(&video).shows(&FLAGGED).second, Some(0.5));
}

#[test]
fn a_tag_in_front_hides_no_video() {
    see(&[b"ID3\x03\0\0\0\0\0\0", &*forms::mp4(&FLAGGED)].concat()).shows(&FLAGGED);
}

#[test]
fn a_rotated_recording_is_turned_upright() {
    let sideways = encode(image::imageops::rotate90(&decode(&HARMLESS)));
    let matrix = [0, 0xffff_0000_u32, 0, 0x1_0000, 0].map(u32::to_be_bytes).concat();
    see(&patched(&forms::mp4(&sideways), b"tkhd", 44, &matrix)).shows(&HARMLESS);
}

#[test]
fn a_picture_after_a_change_of_size_keeps_its_detail() {
    let small = test_pattern("color=black:s=16x16:r=1:d=2", H264, "ts");
    let large = forms::movie(&FLAGGED, &format!("{H264} -output_ts_offset 2"), "ts");
    see(&[small, large].concat()).shows(&FLAGGED);
}

#[test]
fn sound_alone_is_no_gap() {
    for extension in ["mp4", "m4a", "webm", "ogg", "mp3", "flac"] {
        let seen = see(&test_pattern("sine=d=1", "", extension));
        seen.is_empty_and_complete();
        assert!(!seen.walk.is_sampled);
    }
}

#[test]
fn black_lead_ins_are_skipped() {
    let seen = see(&forms::mp4(&HARMLESS));
    assert_eq!((seen.pictures.len(), seen.shows(&HARMLESS).second), (1, Some(2.0)));
}

#[test]
fn video_that_cannot_be_decoded_is_a_gap() {
    let video = test_pattern("testsrc2=s=96x96:r=2:d=30", H264, "mp4");
    assert_gap(&see(&video[..video.len() / 2]).gaps, GapReason::Undecodable, "ffprobe");
    assert_gap(&see(&patched(&video, b"stsd", 16, b"what")).gaps, GapReason::Undecodable, "");
    let (start, end) = (position(&video, b"mdat"), position(&video, b"moov"));
    let mut wiped = video.clone();
    wiped[(start + end) / 2..end - 8].fill(0xff);
    assert_gap(&see(&wiped).gaps, GapReason::Undecodable, "");

    let key = "0123456789abcdef0123456789abcdef";
    let options = format!(
        "{H264} -encryption_scheme cenc-aes-ctr -encryption_key {key} -encryption_kid {key}"
    );
    let protected = test_pattern("testsrc2=s=96x96:r=2:d=3", &options, "mp4");
    assert_gap(&see(&protected).gaps, GapReason::Encrypted, "video");
}

#[test]
fn a_playlist_cannot_have_another_file_opened() {
    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside.ts");
    std::fs::write(&outside, forms::movie(&FLAGGED, H264, "ts")).unwrap();
    let outside = outside.display();
    let hls = format!("#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{outside}\n#EXT-X-ENDLIST\n");
    for playlist in [hls, format!("ffconcat version 1.0\nfile '{outside}'\n")] {
        see(playlist.as_bytes()).is_empty_and_complete();
        assert!(see(&[b"RIFF\0\0\0\0AVI ", playlist.as_bytes()].concat()).pictures.is_empty());
    }
}
