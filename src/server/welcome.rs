//! The first account, and the banner that gets a newcomer to a first verdict.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{Cordon, NewAccount};
use cordon_domain::{Account, ApiKey, EngineKind, Hash, Plan, Secret};
use cordon_engines::{Availability, SignatureWarning};
use cordon_store::{ADMIN_TOKEN_FILE, write_private};

use super::CertificateFiles;
use crate::config::Config;
use crate::http::AppState;

const TRIAL_KEY_FILE: &str = "trial-api-key";
const TRIAL_LINK_FILE: &str = "trial-login-token";
/// The idempotency key that marks the trial's own account. No request can send it.
const TRIAL_MARK: &[u8] = b"\0trial";
const RULE: &str = "------------------------------------------------------------------------";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Greeting {
    FirstStart,
    /// For a server whose standard output is a log.
    WithoutSecrets,
    Trial,
}

/// On the first start, creates an account and shows its key. A trial shows the banner at every
/// start, and holds it back until the engines have loaded, so that the curl line works at once.
pub(super) async fn greet(
    state: &Arc<AppState>,
    config: &Config,
    greeting: Greeting,
) -> anyhow::Result<()> {
    let (cordon, trial) = (&state.cordon, greeting == Greeting::Trial);
    let accounts = cordon.accounts()?;
    let is_first_start = accounts.is_empty();
    if !trial && !is_first_start {
        return Ok(());
    }
    // Any other account may be a customer's, whose secrets a trial must not print.
    let key_file = config.data_dir.join(TRIAL_KEY_FILE);
    let kept = std::fs::read_to_string(&key_file).ok().map(Secret::new);
    let is_kept = |key: &ApiKey| kept.iter().any(|kept| key.record.hash.matches(&kept.hash()));
    let owner = accounts.iter().find(|account| account.keys.iter().any(is_kept));
    let marked = accounts.iter().find(|account| account.created_by == Some(Hash::of(TRIAL_MARK)));
    let (account, key) = match (owner.cloned(), marked.cloned()) {
        (Some(account), _) => (account, kept),
        (None, Some(account)) => (account, None),
        (None, None) => {
            let name = if is_first_start { "default" } else { "trial" }.into();
            let (editor, mark) = (cordon.by_system(), trial.then_some(TRIAL_MARK));
            let NewAccount { account, api_key } =
                editor.create_account(name, Plan::Pro, None, mark).await?;
            if trial {
                write_private(&key_file, api_key.expose().as_bytes())?;
            }
            (account, Some(api_key))
        }
    };
    if greeting == Greeting::WithoutSecrets {
        show(&format!(
            "Cordon is at {}, with one account, named default. Secrets stay out of logs, so run:\n\n  \
             cordon account regenerate-key default   # prints an API key\n  \
             cordon account invite default           # prints a link to the dashboard\n",
            state.base_url
        ));
        return Ok(());
    }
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
        let token = login_token(
            &state.cordon,
            account,
            trial.then(|| config.data_dir.join(TRIAL_LINK_FILE)),
        )
        .await?;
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

/// A trial keeps the token in a file, since a new one would end the link that it printed before.
async fn login_token(
    cordon: &Cordon,
    account: &Account,
    file: Option<PathBuf>,
) -> anyhow::Result<Secret> {
    let kept = file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
    let is_valid = |token: &String| {
        cordon.invited_seat(token).is_ok_and(|(invited, _)| invited.id == account.id)
    };
    if let Some(token) = kept.filter(is_valid) {
        return Ok(Secret::new(token));
    }
    let (token, _) = cordon.by_system().invite(account.id, None, None).await?;
    file.map(|file| write_private(&file, token.expose().as_bytes())).transpose()?;
    Ok(token)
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
