//! Orders one certificate by ACME's HTTP challenge, which the proxy answers by itself.

use std::time::Duration;

use cutover_spec::{Acme, Certificate, Secret};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, Key, NewOrder, Order, OrderStatus,
    RetryPolicy,
};
use jiff::Timestamp;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::account::AccountKey;
use super::client::Client;
use cutover_net::http::BoxError;

const TIMEOUT: Duration = Duration::from_secs(180);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(80));
const MAX_REASON: usize = 500;

/// The reason for a failure is one line, fit for a terminal.
pub async fn order(name: &str, acme: &Acme, key: &AccountKey) -> Result<Certificate, String> {
    let outcome = tokio::time::timeout(TIMEOUT, obtain(name, acme, key)).await;
    outcome.unwrap_or_else(|_| Err("the authority took too long".into())).map_err(|reason| {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        reason.to_string().chars().take(MAX_REASON).map(printable).collect()
    })
}

async fn obtain(name: &str, acme: &Acme, key: &AccountKey) -> Result<Certificate, BoxError> {
    let account = sign_in(acme, key).await?;
    let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(name.to_owned())])).await?;
    prove(&mut order).await?;
    let key = Secret::new(order.finalize().await?);
    let chain = order.poll_certificate(&POLLING).await?;
    let certificate = Certificate::read(&chain, key)
        .map_err(|_| "the authority sent no certificate for the key of the order")?;
    if !certificate.covers(name) {
        return Err("the authority sent a certificate for another name".into());
    }
    if certificate.expires <= Timestamp::now() {
        return Err("the new certificate has expired already: is the host's clock right?".into());
    }
    Ok(certificate)
}

/// An authority that knows the key gives its account, and any other makes one. So none is stored.
async fn sign_in(acme: &Acme, key: &AccountKey) -> Result<Account, BoxError> {
    let pkcs8 = PrivatePkcs8KeyDer::from(key.pkcs8.clone());
    let key = (Key::from_pkcs8_der(pkcs8.clone_key())?, pkcs8.into());
    let builder = Account::builder_with_http(Box::new(Client::new(acme.root.as_deref())?));
    let (account, _) = builder.create_from_key(key, acme.directory.clone()).await?;
    if let Some(contact) = &acme.contact {
        account.update_contacts(&[&format!("mailto:{contact}")]).await?;
    }
    Ok(account)
}

async fn prove(order: &mut Order) -> Result<(), BoxError> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status == AuthorizationStatus::Pending {
            let challenge = authorization.challenge(ChallengeType::Http01);
            challenge.ok_or("the authority offers no HTTP challenge")?.set_ready().await?;
        }
    }
    let outcome = order.poll_ready(&POLLING).await;
    if matches!(outcome, Ok(OrderStatus::Ready)) {
        return Ok(());
    }
    let reason = match (failed_challenge(order).await, outcome) {
        (Some(reason), _) => reason,
        (None, Err(error)) => return Err(error.into()),
        (None, Ok(_)) => "the authority gave no reason".to_owned(),
    };
    Err(format!("the name must lead to this host's port 80, and the check of it failed: {reason}")
        .into())
}

/// An order that has failed seldom says why; its challenge does.
async fn failed_challenge(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.clone())
}
