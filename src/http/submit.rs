//! `POST /v1/scan`, in its two modes.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::web::{self, Data};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use cordon_actors::{Error, SubmitOptions, Submitted, Upload, UploadSink};
use cordon_domain::{
    Account, EngineKind, MAX_METADATA_BYTES, MAX_SUBJECT_BYTES, Metadata, MetadataError,
    ScanRequest, ScanTypes, Transfers,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::auth::Caller;
use super::body::{
    content_type, declared_length, decode_text, has_media_type, parse_json, read_json_text,
    require_whole_body,
};
use super::error::ApiError;
use super::multipart::{Form, MAX_OVERHEAD_BYTES, Part};
use super::query::Query;
use super::wire::ScanBody;
use super::{AppState, presigned, transfers};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
/// Enough for any valid field, so that a longer one can get its own message.
const MAX_FIELD_BYTES: usize = 8 << 10;
const MAX_PARTS: usize = 100;
const JSON_FIELDS: [&str; 11] = [
    "subject",
    "webhook_url",
    "scan_types",
    "metadata",
    "policy",
    "hold_secs",
    "file_name",
    "file_url",
    "file_headers",
    "forward_url",
    "forward_headers",
];

/// The fields of a request that mean nothing here. A misspelt `policy` must not pass in silence.
#[derive(Default)]
struct IgnoredFields(BTreeSet<String>);

impl IgnoredFields {
    const MAX_NAMES: usize = 20;
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

    fn add(&mut self, name: &str) {
        if self.0.len() < Self::MAX_NAMES {
            let name = &name[..name.floor_char_boundary(40)];
            self.0.insert(utf8_percent_encode(name, Self::ESCAPED).to_string());
        }
    }
}

/// Asks for an upload URL, or with `file_url` has Cordon fetch the file.
#[derive(Deserialize, ToSchema)]
pub(super) struct PresignedRequest {
    /// The HTTPS URL that gets the result. Required unless there is a `file_url` and `wait`, or an upload
    /// URL is asked for with `forward_url` or `hold_secs`.
    #[schema(value_type = Option<String>, example = "https://example.com/hooks/cordon")]
    webhook_url: Option<Box<RawValue>>,
    /// Both types if absent.
    #[schema(value_type = Option<Vec<EngineKind>>, min_items = 1)]
    scan_types: Option<Box<RawValue>>,
    /// Returned in the webhook. At most 4,096 bytes as compact JSON.
    #[schema(value_type = Option<Object>)]
    metadata: Option<Box<RawValue>>,
    /// A policy's name. If absent, the one named `default`, where there is one.
    policy: Option<String>,
    /// How long to keep the file after its scan. If absent, the policy's, or 0.
    hold_secs: Option<u64>,
    /// The name that the file will be published under. If absent, the last segment of `file_url`.
    file_name: Option<String>,
    /// The HTTPS URL to fetch the file from.
    file_url: Option<String>,
    /// Sent with that request, and to no other origin.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    file_headers: Option<Box<RawValue>>,
    /// The HTTPS URL, usually a presigned PUT, that gets the file if it is clean.
    forward_url: Option<String>,
    /// Sent with that PUT.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    forward_headers: Option<Box<RawValue>>,
    /// Up to 256 bytes that name the uploader, for listing and erasing.
    #[schema(max_length = 256)]
    subject: Option<String>,
}

/// Uploads the file itself.
#[serde_with::apply(Option => #[schema(nullable = false)])]
#[derive(ToSchema)]
#[expect(dead_code, reason = "the form is read as a stream; this type only describes it")]
pub(super) struct DirectUpload {
    #[schema(value_type = String, format = Binary, content_media_type = "application/octet-stream")]
    file: Vec<u8>,
    /// The HTTPS URL that gets the result. Required unless `wait` is given.
    webhook_url: Option<String>,
    /// A JSON array of `virus` and `nsfw`. Both if absent.
    #[schema(example = r#"["virus","nsfw"]"#)]
    #[schema(pattern = r#"^\[ *"(virus|nsfw)" *(, *"(virus|nsfw)" *)*\]$"#)]
    scan_types: Option<String>,
    /// A JSON object of at most 4,096 bytes, returned in the webhook.
    #[schema(value_type = Option<Object>, example = json!({"user_id": 7}))]
    metadata: Option<String>,
    /// A policy's name. If absent, the one named `default`, where there is one.
    policy: Option<String>,
    /// How long to keep the file after its scan. If absent, the policy's, or 0.
    hold_secs: Option<u64>,
    /// The HTTPS URL, usually a presigned PUT, that gets the file if it is clean.
    forward_url: Option<String>,
    /// A JSON object of the headers that are sent with that PUT.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    forward_headers: Option<String>,
    /// Up to 256 bytes that name the uploader, for listing and erasing.
    #[schema(max_length = 256)]
    subject: Option<String>,
}

/// Submit a scan
///
/// A multipart body uploads the file directly. A JSON body names a URL to fetch it from, or asks for an upload URL.
#[utoipa::path(
    post, path = "/v1/scan", tag = "Scans", operation_id = "submitScan", security(("api_key" = [])),
    params(
        ("wait" = Option<u8>, Query, minimum = 0, maximum = 60, nullable = false,
            description = "Seconds to wait for the verdict, unless the reply is an upload URL"),
        ("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255, nullable = false,
            description = "The same key and request, within 24 hours, return the same scan"),
    ),
    request_body(content((DirectUpload = "multipart/form-data"), (PresignedRequest = "application/json"))),
    responses(
        (status = 200, description = "Accepted, or answered from the cache", body = ScanBody),
        (status = 409, description = "The Idempotency-Key belongs to another request", body = ApiError),
        (status = 413, description = "The file is too large", body = ApiError),
        (status = 429, description = "The free plan's quota is used up", body = ApiError),
        (status = 502, description = "An engine that the file needs is down", body = ApiError),
    ),
)]
pub(super) async fn submit(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    submit_as(&caller.0, caller.hides_reviewer(), &state, &request, payload).await
}

/// The whole of `POST /v1/scan`, for an account that is already authenticated.
pub async fn submit_as(
    account: &Account,
    hides_reviewer: bool,
    state: &AppState,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let is_direct = has_media_type(request, "multipart/form-data");
    if !is_direct && !has_media_type(request, "application/json") {
        return Err(ApiError::invalid(
            "Content-Type must be multipart/form-data or application/json",
        ));
    }
    require_whole_body(request)?;
    let wait = Query::of(request).wait()?;
    let options = SubmitOptions {
        idempotency_key: idempotency_key(request)?,
        wait: wait.unwrap_or_default(),
        ..SubmitOptions::default()
    };
    let mut ignored = IgnoredFields::default();
    let receive = async |sink: UploadSink| {
        let (fields, upload) = if is_direct {
            read_form(sink, state, request, payload, &mut ignored).await?
        } else {
            (read_presigned(state, payload, &mut ignored).await?, None)
        };
        let has_file = is_direct || fields.transfers.file_url.is_some();
        let can_poll = || match has_file {
            true => Ok(wait.is_some()),
            // The file goes on to its storage, or waits to be downloaded.
            false => state.cordon.policy_for(account.id, &fields).map(|policy| {
                let hold_secs = fields.hold_secs.or(policy.and_then(|policy| policy.hold_secs));
                fields.transfers.forward_url.is_some() || hold_secs > Some(0)
            }),
        };
        if fields.webhook_url.is_none() && !can_poll()? {
            return Err(ApiError::invalid("webhook_url is required"));
        }
        if fields.transfers.forward_url.is_none() && !fields.transfers.forward_headers.is_empty() {
            return Err(ApiError::invalid("forward_headers needs a forward_url"));
        }
        if is_direct && upload.is_none() {
            return Err(ApiError::invalid("file is required"));
        }
        Ok((ScanRequest { hides_reviewer, ..fields }, upload))
    };
    let Submitted { scan, replayed, .. } = state.cordon.submit(account, options, receive).await?;
    request.extensions_mut().insert(scan.key.scan);
    let body = match scan.upload_expires_at {
        Some(expires_at) => {
            ScanBody::awaiting_upload(&scan, presigned::url(state, scan.key, expires_at))
        }
        None if wait.is_some() && scan.is_finished() => ScanBody::waited_for(&scan),
        None if scan.deduplicated && scan.is_finished() => ScanBody::deduplicated(&scan),
        None => ScanBody::pending(&scan, Some(state.cordon.eta_seconds(&scan).await)),
    };
    let mut response = HttpResponse::Ok();
    if replayed {
        response.insert_header(("idempotent-replayed", "true"));
    }
    if !ignored.0.is_empty() {
        response.insert_header(("x-cordon-ignored-fields", Vec::from_iter(ignored.0).join(", ")));
    }
    Ok(response.json(body.hiding_reviewer(hides_reviewer)))
}

pub(super) fn idempotency_key(request: &HttpRequest) -> Result<Option<Vec<u8>>, ApiError> {
    let key = request.headers().get("idempotency-key").map(|value| value.as_bytes());
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_IDEMPOTENCY_KEY_BYTES) {
        let message =
            format!("Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes long");
        return Err(ApiError::invalid(message));
    }
    Ok(key.map(<[u8]>::to_vec))
}

/// `null` counts as absent, since that is how Go and .NET write an unset field.
async fn read_presigned(
    state: &AppState,
    payload: web::Payload,
    ignored: &mut IgnoredFields,
) -> Result<ScanRequest, ApiError> {
    let json = read_json_text(payload).await?;
    let PresignedRequest {
        webhook_url,
        scan_types,
        metadata,
        policy,
        hold_secs,
        file_name,
        file_url,
        file_headers,
        forward_url,
        forward_headers,
        subject,
    } = parse_json(&json)?;
    let names: BTreeMap<String, IgnoredAny> = parse_json(&json).unwrap_or_default();
    names
        .keys()
        .filter(|name| !JSON_FIELDS.contains(&name.as_str()))
        .for_each(|name| ignored.add(name));
    // A value that is not a string is no HTTPS URL either, and gets that message.
    let as_text =
        |url: Box<RawValue>| serde_json::from_str(url.get()).unwrap_or_else(|_| url.to_string());
    let file_url = transfers::url(state, "file_url", file_url.as_deref())?;
    let forward_url = transfers::url(state, "forward_url", forward_url.as_deref())?;
    let headers = |field: &str, json: Option<Box<RawValue>>| {
        json.map_or(Ok(Vec::new()), |json| transfers::headers(field, json.get()))
    };
    let file_headers = headers("file_headers", file_headers)?;
    if file_url.is_none() && !file_headers.is_empty() {
        return Err(ApiError::invalid("file_headers needs a file_url"));
    }
    Ok(ScanRequest {
        webhook_url: parse_webhook_url(state, &webhook_url.map(as_text).unwrap_or_default())?,
        types: scan_types.map_or(Ok(ScanTypes::BOTH), |json| parse_scan_types(json.get()))?,
        metadata: metadata.map(|json| Metadata::parse(json.get())).transpose()?.unwrap_or_default(),
        policy: policy.filter(|name| !name.is_empty()),
        hold_secs,
        subject: checked_subject(subject.unwrap_or_default())?,
        file_name: file_name.or_else(|| transfers::last_segment(file_url.as_ref()?)),
        transfers: Transfers {
            file_url: file_url.map(String::from),
            file_headers,
            forward_url: forward_url.map(String::from),
            forward_headers: headers("forward_headers", forward_headers)?,
        },
        hides_reviewer: false,
    })
}

/// Each field is checked as it arrives, so that a bad one before the file saves the upload.
async fn read_form(
    sink: UploadSink,
    state: &AppState,
    request: &HttpRequest,
    payload: web::Payload,
    ignored: &mut IgnoredFields,
) -> Result<(ScanRequest, Option<Upload>), ApiError> {
    let max_bytes = state.cordon.max_upload_bytes();
    if declared_length(request).is_some_and(|length| length > max_bytes + MAX_OVERHEAD_BYTES) {
        return Err(Error::TooLarge(max_bytes).into());
    }
    let mut form = Form::new(content_type(request), payload.into_inner(), MAX_PARTS)?;
    let mut fields = ScanRequest::default();
    let (mut sink, mut upload) = (Some(sink), None);
    let mut seen = Vec::new();
    while let Some(mut part) = form.next_part().await? {
        let name = part.name().to_owned();
        match name.as_str() {
            _ if seen.contains(&name) => {
                return Err(ApiError::invalid(format!("{name} must be given only once")));
            }
            "file" => {
                let Some(mut sink) = sink.take() else { continue };
                while let Some(chunk) = part.next_chunk().await? {
                    sink.write(&chunk).await?;
                }
                upload = Some(sink.finish(part.file_name()).await?);
            }
            "webhook_url" => {
                fields.webhook_url = parse_webhook_url(state, &read_text(&mut part).await?)?
            }
            "scan_types" => fields.types = parse_scan_types(&read_text(&mut part).await?)?,
            "policy" => fields.policy = filled(&read_text(&mut part).await?).map(String::from),
            "subject" => fields.subject = checked_subject(read_text(&mut part).await?)?,
            "forward_url" => {
                let url = transfers::url(state, &name, Some(&read_text(&mut part).await?))?;
                fields.transfers.forward_url = url.map(String::from);
            }
            "forward_headers" => {
                let json = read_text(&mut part).await?;
                fields.transfers.forward_headers =
                    transfers::headers(&name, filled(&json).unwrap_or("{}"))?;
            }
            "hold_secs" => {
                let secs = filled(&read_text(&mut part).await?).map(str::parse).transpose();
                fields.hold_secs = secs.map_err(|_| {
                    ApiError::invalid("hold_secs must be a whole number of seconds")
                })?;
            }
            "metadata" => {
                let bytes = part.read_just_over(MAX_METADATA_BYTES).await?;
                if bytes.len() > MAX_METADATA_BYTES {
                    return Err(MetadataError::TooLarge.into());
                }
                fields.metadata =
                    Metadata::parse(&decode_text(&bytes).ok_or(MetadataError::NotAnObject)?)?;
            }
            _ => {
                ignored.add(&name);
                form.skip(part).await?;
                continue;
            }
        }
        seen.push(name);
    }
    Ok((fields, upload))
}

async fn read_text(part: &mut Part) -> Result<String, ApiError> {
    let bytes = part.read_just_over(MAX_FIELD_BYTES).await?;
    let text = decode_text(&bytes).filter(|_| bytes.len() <= MAX_FIELD_BYTES).map(String::from);
    text.ok_or_else(|| {
        ApiError::invalid(format!(
            "{} must be UTF-8 text of at most {MAX_FIELD_BYTES} bytes",
            part.name()
        ))
    })
}

/// An empty field is how a browser's form says that there is none.
pub(super) fn filled(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn checked_subject(subject: String) -> Result<Option<String>, ApiError> {
    match subject.len() {
        0 => Ok(None),
        1..=MAX_SUBJECT_BYTES => Ok(Some(subject)),
        _ => Err(ApiError::invalid(format!("subject must be at most {MAX_SUBJECT_BYTES} bytes"))),
    }
}

fn parse_webhook_url(state: &AppState, text: &str) -> Result<Option<String>, ApiError> {
    Ok(filled(text).map(|text| state.guard.check_url(text).map(String::from)).transpose()?)
}

fn parse_scan_types(json: &str) -> Result<ScanTypes, ApiError> {
    let names: Vec<String> = serde_json::from_str(json).unwrap_or_default();
    ScanTypes::from_names(names.iter().map(String::as_str))
        .ok_or_else(|| ApiError::invalid("Invalid scan_types"))
}
