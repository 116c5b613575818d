//! What reading one file may cost.

use cordon_memory::MIB;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::Sandbox;

/// The limits for one file and everything inside it. Past any of them, the walk has a gap.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct WalkLimits {
    /// Width times height of one picture or frame.
    #[default(300_000_000)]
    pub max_pixels: u64,
    /// Width times height times frames of one animation.
    #[default(5_000_000_000)]
    pub max_animation_pixels: u64,
    /// Distinct pictures and frames delivered.
    #[default(10_000)]
    pub max_pictures: u32,
    /// Frames taken from one video stream. A longer video is sampled more thinly, which is no gap.
    #[default(600)]
    pub max_video_frames: u32,
    /// Containers inside one another.
    #[default(16)]
    pub max_depth: u32,
    /// Archive members, attachments and other embedded files.
    #[default(200_000)]
    pub max_members: u32,
    /// Bytes that come out of decompression.
    #[default(4096 * MIB)]
    pub max_expanded_bytes: u64,
    /// Time spent decoding, without the time that the caller spends on the results.
    #[default(600)]
    pub max_decode_secs: u64,
    /// Memory of one decoder process, and of each helper program that it runs.
    #[default(3072 * MIB)]
    pub max_decoder_memory_bytes: u64,
    /// Memory of the server and all its children. 0 stands for 90% of what the cgroup or host has.
    pub memory_bytes: u64,
    #[default(Sandbox::Auto)]
    pub sandbox: Sandbox,
}

impl WalkLimits {
    /// Refuses limits under which nothing could be read, or which the decoder cannot honour.
    pub fn validate(&self) -> Result<(), String> {
        let ranges = [
            ("max_pixels", self.max_pixels, 1, 1 << 32),
            ("max_animation_pixels", self.max_animation_pixels, 1, 1 << 50),
            ("max_pictures", self.max_pictures.into(), 1, 10_000_000),
            ("max_video_frames", self.max_video_frames.into(), 1, 10_000_000),
            ("max_depth", self.max_depth.into(), 1, 64),
            ("max_members", self.max_members.into(), 1, u32::MAX.into()),
            ("max_expanded_bytes", self.max_expanded_bytes, 1, 1 << 50),
            ("max_decode_secs", self.max_decode_secs, 1, 86_400),
            ("max_decoder_memory_bytes", self.max_decoder_memory_bytes, 64 * MIB, 1 << 50),
        ];
        for (key, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                return Err(format!("{key} must be between {least} and {most}, not {value}"));
            }
        }
        let least = 512 * MIB;
        if (1..least).contains(&self.memory_bytes) {
            return Err(format!(
                "memory_bytes must be 0 or at least {least}, not {}",
                self.memory_bytes
            ));
        }
        Ok(())
    }
}
