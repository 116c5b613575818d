//! Bad settings are refused by name.

use cordon_engines::{NsfwSettings, VirusSettings};

#[test]
fn bad_virus_settings_name_their_key() {
    let long_socket = format!("clamd = ['unix:/{}']", "x".repeat(107));
    let long_folder = format!("temp_dir = '/{}'", "x".repeat(70));
    for line in [
        "clamd = ['localhost:3310']",
        "clamd = ['tcp:localhost']",
        "clamd = ['tcp::3310']",
        "clamd = ['tcp:localhost:70000']",
        "clamd = ['unix:']",
        &long_socket,
        "mirror = 'mirror.example'",
        "mirror = \"https://mirror.example\\nOnUpdateExecute true\"",
        "update_interval_secs = 60",
        "hang_timeout_secs = 0",
        "database_dir = ''",
        "temp_dir = 'relative'",
        "temp_dir = \"/tmp\\nUser root\"",
        &long_folder,
    ] {
        let message = toml::from_str::<VirusSettings>(line).unwrap().validate().unwrap_err();
        assert!(
            message.starts_with(&format!("virus.{}: ", line.split(' ').next().unwrap())),
            "{message}"
        );
    }
    let good = "clamd = ['tcp:[::1]:3310', 'tcp:clamd:3310', 'unix:/run/clamav/clamd.ctl']";
    assert_eq!(toml::from_str::<VirusSettings>(good).unwrap().validate(), Ok(()));
}

#[test]
fn bad_nsfw_settings_name_their_key() {
    for line in [
        "explicit_threshold = 85.0",
        "suggestive_threshold = 0.0",
        "violence_threshold = nan",
        "model_url = 'ftp://host/model'",
        "model_dir = ''",
    ] {
        let message = toml::from_str::<NsfwSettings>(line).unwrap().validate().unwrap_err();
        assert!(
            message.starts_with(&format!("nsfw.{}: ", line.split(' ').next().unwrap())),
            "{message}"
        );
    }
}
