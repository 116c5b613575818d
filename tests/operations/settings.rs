//! The settings file and the environment, seen through `cordon config`.

use std::collections::BTreeSet;

use super::tools::*;
use crate::support::*;

fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("config.toml"), file).unwrap();
    run(cordon().args(["config", "--json"]).current_dir(&dir).envs(variables.iter().copied()))
}

fn names(settings: &Value) -> BTreeSet<String> {
    let of = |(name, value): (&String, &Value)| match value.is_object() {
        true => keys(value).iter().map(|key| format!("{name}.{key}")).collect(),
        false => vec![name.clone()],
    };
    settings.as_object().unwrap().iter().flat_map(of).collect()
}

/// A setting's `#` has no space after it; an explanation's has.
fn uncommented_example() -> String {
    let is_setting = |rest: &&str| rest.starts_with(char::is_alphabetic);
    let line =
        |line: &str| format!("{}\n", line.strip_prefix('#').filter(is_setting).unwrap_or(line));
    read_project_file("config.toml").lines().map(line).collect()
}

#[test]
fn the_shipped_file_has_every_setting_at_its_default() {
    let defaults = load("", &[]).json();
    assert_eq!(defaults["server"]["listen"], "127.0.0.1:8443");
    assert_eq!(load(read_project_file("config.toml"), &[]).json(), defaults);
    assert_eq!(load(uncommented_example(), &[]).json(), defaults);
    assert_eq!(names(&toml::from_str(&uncommented_example()).unwrap()), names(&defaults));
    let example = run(cordon().args(["config", "--example"])).exits(0);
    assert_eq!(example.out, read_project_file("config.toml"));
}

#[test]
fn the_manual_has_every_setting_and_its_default() {
    let (manual, defaults) = (read_project_file("docs/configuration.md"), load("", &[]).json());
    for name in names(&defaults) {
        let default = match defaults.pointer(&format!("/{}", name.replace('.', "/"))).unwrap() {
            Value::Null => "unset".to_owned(),
            value => format!("`{}`", value.to_string().replace(',', ", ")),
        };
        assert_has(&manual, &format!("| `{name}` | {default} |"));
    }
}

#[test]
fn every_setting_can_come_from_the_environment() {
    let defaults = load("", &[]).json();
    let variable = |name: &String| {
        let text = match defaults.pointer(&format!("/{}", name.replace('.', "/"))).unwrap() {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        (format!("CORDON_{}", name.to_uppercase().replace('.', "__")), text)
    };
    let variables: Vec<(String, String)> = names(&defaults).iter().map(variable).collect();
    let variables: Vec<(&str, &str)> = variables.iter().map(|(a, b)| (&**a, &**b)).collect();
    assert_eq!(load("data_dir = 'other'\nupload.max_bytes = 1", &variables).json(), defaults);
}

#[test]
fn the_environment_outranks_the_file_key_by_key() {
    let file = "[upload]\nmax_bytes = 5\nstall_secs = 6\n[server]\nbase_url = 'https://a.example'";
    let variables = [
        ("CORDON_UPLOAD__MAX_BYTES", "7_000"),
        ("CORDON_SERVER__BASE_URL", ""),
        ("CORDON_SERVER__TRUSTED_PROXIES", "10.0.0.0/8, ::1"),
        ("CORDON_WEBHOOK__RETRY_DELAYS_SECS", "[1, 2]"),
        ("CORDON_NSFW__EXPLICIT_THRESHOLD", "0.9"),
        ("CORDON_VIRUS__UPDATE", "False"),
        ("CORDON_LOG__LEVEL", "DEBUG"),
        ("CORDON_DATA_DIR", "/srv/cordon\r"),
        // None of these is a setting.
        ("CORDON_URL", "https://127.0.0.1:1"),
        ("CORDON_API_KEY", "a key"),
        ("CORDON_CA_FILE", "absent.pem"),
        ("CORDON_PORT_8443_TCP", "tcp://127.0.0.1:8443"),
    ];
    let mut expected = load("", &[]).json();
    expected["upload"] = json!({"max_bytes": 7000, "stall_secs": 6, "url_ttl_secs": 900});
    expected["server"]["trusted_proxies"] = json!(["10.0.0.0/8", "::1/128"]);
    expected["webhook"]["retry_delays_secs"] = json!([1, 2]);
    expected["nsfw"]["explicit_threshold"] = json!(0.9);
    expected["virus"]["update"] = json!(false);
    expected["log"]["level"] = json!("debug");
    expected["data_dir"] = json!("/srv/cordon");
    assert_eq!(load(file, &variables).json(), expected);
}

#[test]
fn the_printed_settings_load_as_the_same_settings() {
    let dir = tempfile::tempdir().unwrap();
    let variables = [("CORDON_VIRUS__CLAMD", "unix:/run/a.sock,unix:/run/b.sock")];
    let printed = run(cordon().arg("config").current_dir(&dir).envs(variables)).exits(0).out;
    assert_eq!(load(printed, &[]).json(), load("", &variables).json());
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let tidy = "# Réglages\ndata_dir = \"données\"\n\n[log]\nformat = \"json\"\n";
    let expected = load(tidy, &[]).json();
    assert_eq!(
        (&expected["data_dir"], &expected["log"]["format"]),
        (&json!("données"), &json!("json"))
    );
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let variants: [Vec<u8>; 10] = [
        format!("\u{feff}{tidy}").into(),
        tidy.replace('\n', "\r\n").into(),
        tidy.replace('\n', "\r").into(),
        utf16(&format!("\u{feff}{tidy}"), u16::to_le_bytes),
        utf16(tidy, u16::to_be_bytes),
        tidy.replace(" = ", "\u{a0}=\u{a0}").into(),
        tidy.replace('\n', "\u{200b}\n\u{a0}\t").into(),
        tidy.replace("json", "JSON").into(),
        [b"# Latin-1: R\xe9glages\n", tidy.as_bytes()].concat(),
        format!("{tidy}\u{1a}").into(),
    ];
    for variant in variants {
        assert_eq!(load(&variant, &[]).json(), expected, "{}", variant.escape_ascii());
    }
}

#[test]
fn a_mistake_in_the_file_is_named() {
    for (file, message) in [
        (
            &b"[upload]\nmax_byte = 1"[..],
            "upload.max_byte: there is no such setting. Here there can be: max_bytes",
        ),
        (b"[uplaod]\nmax_bytes = 1", "uplaod: there is no such setting"),
        (
            b"listen = '0.0.0.0:1'",
            "Did you mean clamd_listener.listen or icap.listen or server.listen?",
        ),
        (b"[server]\ndata_dir = 'x'", "Did you mean data_dir?"),
        (b"[upload]\nMax-Bytes = 1", "Did you mean upload.max_bytes?"),
        (b"server = []", "server: must be a section"),
        (b"[upload]\nmax_bytes = '1 GB'", "upload.max_bytes: expected a whole number"),
        (
            b"[upload]\nmax_bytes = -1",
            "upload.max_bytes: expected a whole number, 0 or more, not -1",
        ),
        (b"[upload]\nmax_bytes = 0", "upload.max_bytes: must be from 1"),
        (b"[upload]\n\nmax_bytes = 1 GB", "config.toml: line 3 (max_bytes)"),
        (b"[upload]\nmax_bytes = 1\nmax_bytes = 2", "line 3 (max_bytes): duplicate key"),
        (
            b"[server]\nlisten = 'localhost:1'",
            "server.listen: \"localhost:1\" is not an IP address",
        ),
        (b"[server]\nbase_url = 'http://a.example'", "server.base_url: must be an https://"),
        (b"[server]\nbase_url = 'https://a.example '", "server.base_url: must be an https://"),
        (b"[server]\ntrusted_proxies = ['nginx']", "server.trusted_proxies: \"nginx\" is not"),
        (b"[tls]\ncert_file = 'cert.pem'", "tls.cert_file and tls.key_file"),
        (b"[tls]\ncert_file = nan", "tls.cert_file: no setting takes"),
        (b"[scan]\nunreadable = 'ignore'", "scan.unreadable: unknown value"),
        (b"[virus]\nclamd = ['clamd']", "virus.clamd: "),
        (b"[nsfw]\nviolence_threshold = 50", "nsfw.violence_threshold: "),
        (b"[limits]\nmax_depth = 0", "limits.max_depth"),
        (b"data_dir = 'donn\xe9es'", "data_dir: not valid UTF-8"),
        ("data_dir = “x”".as_bytes(), "use straight quotes"),
        (b"```toml\ndata_dir = 'x'\n```", "remove the Markdown fence"),
    ] {
        load(file, &[]).fails_with(message);
    }
    run(cordon().args(["config", "--config", "absent.toml"])).fails_with("absent.toml: No such");
}

#[test]
fn a_mistake_in_a_variable_is_named_and_stops_the_server() {
    let server = Server::prepare(&[]);
    for (name, value, message) in [
        ("CORDON_UPLOAD__MAX_BYTES", "1G", "is not a valid value for upload.max_bytes"),
        ("CORDON_UPLOAD__MAX_BYTES", "0", "upload.max_bytes: must be from 1"),
        ("CORDON_LOG__FORMAT", "xml", "log.format: unknown value"),
        ("CORDON_WEBHOOK__RETRY_DELAYS_SECS", "1,-2", "webhook.retry_delays_secs[1]"),
        ("CORDON_ADMIN_TOKEN", "x", "Did you mean CORDON_ADMIN__TOKEN?"),
        ("CORDON_UPLOAD__SIZE", "1", "there is no setting upload.size"),
        ("CORDON_UPLOAD", "1", "there is no setting upload."),
    ] {
        run(server.command(&["serve"]).env(name, value)).fails_with(message).fails_with(name);
    }
    assert!(!server.data_dir().exists());
}

#[test]
fn the_admin_token_is_never_printed() {
    for line in [
        "token = '73519'",
        "token = 73519",
        "token = '73519",
        "token = 'a 73519'",
        "tokn = '73519'",
    ] {
        let ran = load(format!("[admin]\n{line}"), &[]);
        assert!(!format!("{ran:?}").contains("73519"), "{ran:?}");
        assert_has(&format!("{ran:?}"), "tok");
    }
}
