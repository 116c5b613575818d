//! The first account, and the banner that gets a newcomer to a first verdict.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{Cordon, NewAccount};
use cordon_domain::{Account, Plan, Secret};
use cordon_engines::Availability;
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
    let cordon: &Cordon = &state.cordon;
    let (account, key): (Account, Secret) = match cordon.accounts()?.into_iter().next() {
        None => {
            let NewAccount { account, api_key } =
                cordon.create_account("default".into(), Plan::Pro, None).await?;
            (account, api_key)
        }
        Some(account) if trial => {
            let key: Secret = trial_key(cordon, config, &account).await?;
            (account, key)
        }
        Some(_) => return Ok(()),
    };
    let banner: String = banner(state, config, &account, &key, trial).await?;
    if !trial {
        show(&banner);
        return Ok(());
    }
    write_private(&config.data_dir.join(TRIAL_KEY_FILE), key.expose().as_bytes())?;
    let cordon: Cordon = cordon.clone();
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

/// The key of the last trial, or a new one if that has been revoked.
async fn trial_key(cordon: &Cordon, config: &Config, account: &Account) -> anyhow::Result<Secret> {
    let kept = std::fs::read_to_string(config.data_dir.join(TRIAL_KEY_FILE)).map(Secret::new);
    match kept {
        Ok(key) if key.hash().matches(&account.key.hash) => Ok(key),
        _ => Ok(cordon.regenerate_key(account.id).await?),
    }
}

async fn banner(
    state: &AppState,
    config: &Config,
    account: &Account,
    key: &Secret,
    trial: bool,
) -> anyhow::Result<String> {
    let (base_url, key) = (&state.base_url, key.expose());
    let mut text = format!("Cordon is at {base_url}\n\n");
    writeln!(
        text,
        "  API key         {key}{}",
        if trial { "" } else { "   (shown only this once)" }
    )?;
    writeln!(text, "  Webhook secret  {}", account.webhook_key.webhook_secret().expose())?;
    if config.admin.token.is_none() {
        writeln!(
            text,
            "  Admin token     in {}",
            config.data_dir.join(ADMIN_TOKEN_FILE).display()
        )?;
    }
    if account.login.is_some() {
        writeln!(text, "  Dashboard       {base_url}/dashboard")?;
    } else {
        let (token, _) = state.cordon.invite(account.id).await?;
        writeln!(text, "  Dashboard       {}", state.invitation_url(&token))?;
    }
    let own_certificate: Option<PathBuf> =
        config.tls.cert_file.is_none().then(|| CertificateFiles::of(config).cert);
    let trust: String =
        own_certificate.map_or_else(String::new, |path| format!(" --cacert {}", quoted(&path)));
    writeln!(text, "\nScan a file:\n")?;
    writeln!(
        text,
        "curl{trust} -H 'x-api-key: {key}' -F file=@/etc/hosts '{base_url}/v1/scan?wait=30'"
    )?;
    Ok(text)
}

fn warnings(cordon: &Cordon) -> String {
    let engines = cordon.engines();
    let mut text = String::new();
    if engines.virus.test_signatures {
        text +=
            "WARNING: RUNNING ON TEST SIGNATURES. Only EICAR and ClamAV's test files are found.\n";
        text += "         Real malware will be reported as clean. Do not rely on this server.\n\n";
    }
    for (status, effect) in [
        (&engines.virus, "the virus engine is down, so virus scans will fail."),
        (&engines.nsfw, "the NSFW model is missing. Files that hold no picture still scan."),
    ] {
        if status.availability != Availability::Ready {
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
