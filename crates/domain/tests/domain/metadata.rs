//! Metadata keeps its values, however it was spelt.

use cordon_domain::{Metadata, MetadataError};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::seeded;

fn objects() -> impl Strategy<Value = Value> {
    let text = || "[a \"\\\\/\n\0{}:,é😀\u{a0}\u{2028}]{0,6}";
    let object =
        move |values| prop::collection::vec((text(), values), 0..4).prop_map(Value::from_iter);
    let leaves = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    let values = leaves.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    });
    object(values.boxed())
}

/// As Python and PHP write it by default.
fn escaped(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(b'/') => "\\/".to_owned(),
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn every_spelling_has_one_compact_form(object in objects()) {
        let (compact, pretty) = (object.to_string(), format!("{object:#}"));
        for spelling in [escaped(&pretty), format!("\t{}\r\n", pretty.replace('\n', "\r\n")), compact.clone()] {
            let metadata = Metadata::parse(&spelling).unwrap();
            prop_assert_eq!([metadata.as_json(), metadata.as_raw().get()], [compact.as_str(); 2]);
        }
    }

    #[test]
    fn an_object_cut_short_is_refused(object in objects(), cut: prop::sample::Index) {
        let json: String = escaped(&object.to_string());
        prop_assert_eq!(Metadata::parse(&json[..cut.index(json.len())]), Err(MetadataError::NotAnObject));
    }
}

#[test]
fn what_a_parser_would_change_is_kept() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(2000), "]".repeat(2000));
    for json in [
        r#"{"b":1.10,"a":-0,"a":1e999,"n":340282366920938463463374607431768211457}"#,
        r#"{"a":"\ud800 x"}"#,
        &deep,
    ] {
        assert_eq!(Metadata::parse(json).unwrap().as_raw().get(), json);
    }
}

#[test]
fn only_an_object_of_at_most_4096_bytes_is_accepted() {
    for json in ["", "null", "[]", "\"{}\"", "{}{}", "{\"a\":NaN}"] {
        assert_eq!(Metadata::parse(json), Err(MetadataError::NotAnObject), "{json}");
    }
    let of_size =
        |bytes: usize| Metadata::parse(&format!("{:#}", json!({"a": "x".repeat(bytes - 8)})));
    assert_eq!(of_size(4096).unwrap().as_json().len(), 4096);
    assert_eq!(of_size(4097), Err(MetadataError::TooLarge));
}
