//! The first account, and the banner that gets a newcomer to a first verdict.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{Cordon, NewAccount};
use cordon_domain::EngineKind;
use cordon_domain::{Account, Plan, Secret};
use cordon_engines::Availability;
use cordon_engines::SignatureWarning;
use cordon_store::{ADMIN_TOKEN_FILE, write_private};

use super::CertificateFiles;
use crate::config::Config;
use crate::http::AppState;

const TRIAL_KEY_FILE: &str = "trial-api-key";
const RULE: &str = "------------------------------------------------------------------------";

/// On the first start, creates an account and shows its key. A trial shows the banner at every
/// start, and holds it back until the engines have loaded, so that the curl line works at once.
pub(super) async fn greet(
    state: &Arc<AppState>,
    config: &Config,
    trial: bool,
) -> anyhow::Result<()> {
    let cordon = &state.cordon;
    let key_file = config.data_dir.join(TRIAL_KEY_FILE);
    let (account, key) = match cordon.accounts()?.into_iter().next() {
        None => {
            let NewAccount { account, api_key } =
                cordon.by_system().create_account("default".into(), Plan::Pro, None, None).await?;
            if trial {
                write_private(&key_file, api_key.expose().as_bytes())?;
            }
            (account, Some(api_key))
        }
        Some(account) if trial => {
            let kept = std::fs::read_to_string(key_file).ok().map(Secret::new);
            let still_valid = kept.filter(|key| {
                account.keys.iter().any(|valid| valid.record.hash.matches(&key.hash()))
            });
            (account, still_valid)
        }
        Some(_) => return Ok(()),
    };
    let banner = banner(state, config, &account, key.as_ref(), trial).await?;
    if !trial {
        show(&banner);
        return Ok(());
    }
    let cordon = cordon.clone();
    actix_web::rt::spawn(async move {
        while cordon
            .engines()
            .iter()
            .any(|(_, status)| status.availability == Availability::Starting)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        show(&(warnings(&cordon) + &banner));
    });
    Ok(())
}

async fn banner(
    state: &AppState,
    config: &Config,
    account: &Account,
    key: Option<&Secret>,
    trial: bool,
) -> anyhow::Result<String> {
    let base_url = &state.base_url;
    let mut text = format!("Cordon is at {base_url}\n\n");
    let shown = match key {
        Some(key) if trial => key.expose().to_owned(),
        Some(key) => format!("{}   (shown only this once)", key.expose()),
        None => format!(
            "yours, in $CORDON_API_KEY; or run: cordon account regenerate-key {}",
            account.id
        ),
    };
    writeln!(text, "  API key         {shown}")?;
    writeln!(text, "  Webhook secret  {}", account.webhook_key.webhook_secret().expose())?;
    if config.admin.token.is_none() {
        writeln!(
            text,
            "  Admin token     in {}",
            config.data_dir.join(ADMIN_TOKEN_FILE).display()
        )?;
    }
    if account.first_owner().is_some() {
        writeln!(text, "  Dashboard       {base_url}/dashboard")?;
    } else {
        let (token, _) = state.cordon.by_system().invite(account.id, None).await?;
        writeln!(text, "  Dashboard       {}", state.invitation_url(&token))?;
    }
    writeln!(text, "  Console         {base_url}/console")?;
    let header = key.map_or_else(
        || r#""x-api-key: $CORDON_API_KEY""#.to_owned(),
        |key| format!("'x-api-key: {}'", key.expose()),
    );
    let own_certificate = config.tls.cert_file.is_none().then(|| CertificateFiles::of(config).cert);
    let trust =
        own_certificate.map_or_else(String::new, |path| format!(" --cacert {}", quoted(&path)));
    writeln!(text, "\nScan a file:\n")?;
    writeln!(text, "curl{trust} -H {header} -F file=@/etc/hosts '{base_url}/v1/scan?wait=30'")?;
    Ok(text)
}

fn warnings(cordon: &Cordon) -> String {
    let engines = cordon.engines();
    let mut text = String::new();
    if cordon.warning() == Some(SignatureWarning::TestSignatures) {
        text +=
            "WARNING: RUNNING ON TEST SIGNATURES. Only EICAR and ClamAV's test files are found.\n";
        text += "         Real malware will be reported as clean. Do not rely on this server.\n\n";
    } else if let Some(warning) = cordon.warning() {
        text += &format!("WARNING: {}.\n\n", warning.message());
    }
    for (status, effect) in [
        (engines.get(EngineKind::VIRUS), "the virus engine is down, so virus scans will fail."),
        (
            engines.get(EngineKind::NSFW),
            "the NSFW model is missing. Files that hold no picture still scan.",
        ),
    ] {
        if let Some(status) = status.filter(|status| status.availability != Availability::Ready) {
            text += &format!(
                "WARNING: {effect}\n         {}\n\n",
                status.reason.as_deref().unwrap_or_default()
            );
        }
    }
    text
}

fn show(text: &str) {
    // Unlike `println!`, this does not panic when nobody reads standard output.
    let _ = write!(std::io::stdout(), "\n{RULE}\n{text}{RULE}\n\n");
}

/// For a POSIX shell.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}
