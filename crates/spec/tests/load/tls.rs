//! `proxy.tls`

use cutover_spec::{Acme, CertificateSource, Tls};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use crate::folder::{ADDRESS, Folder};

const OWN: &str = "{cert: cert.pem, key: key.pem}";

/// With `tls` on line 7.
fn folder(host: &str, tls: &str) -> Folder {
    Folder::container(&format!("proxy:\n  host: {host}\n  tls: {tls}"))
}

/// A certificate and its key, valid between the starts of two years.
fn issue(name: &str, from: i32, to: i32) -> (String, String) {
    let mut wanted = CertificateParams::new([name.to_owned()]).unwrap();
    (wanted.not_before, wanted.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(to, 1, 1));
    let key = KeyPair::generate().unwrap();
    (wanted.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

fn tls(folder: &Folder) -> Tls {
    folder.service().template.proxy.unwrap().tls.unwrap()
}

#[test]
fn the_authority_is_a_setting() {
    let plain = tls(&folder("a.test", "true"));
    assert!(plain.redirect && matches!(plain.source, CertificateSource::Acme(_)));

    let keys = "{directory: 'https://ca.test/dir', contact: o@a.test, root: r.pem, port: 444}";
    let (root, key) = issue("ca.test", 2020, 2100);
    let found = tls(&folder("a.test", keys).with("r.pem", key + &root));
    let CertificateSource::Acme(Acme { directory, contact, root }) = found.source else { panic!() };
    assert_eq!((found.port, directory.as_str()), (Some(444), "https://ca.test/dir"));
    assert_eq!(contact.unwrap(), "o@a.test");
    assert!(!root.unwrap().contains("KEY"));
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    for (host, tls, part) in [
        ("'*.a.test'", "true", "a wildcard needs proof by DNS"),
        ("'*'", "true", "a wildcard needs proof by DNS"),
        ("192.0.2.1", "true", "it is an address"),
        ("a.test", "{port: 80}", "both HTTP and HTTPS"),
        ("a.test", "{directory: 'http://ca.test'}", "starting with `https://`"),
        ("a.test", "{contact: nobody}", "an email address"),
        ("a.test", "{root: deploy.yml}", "holds no certificate"),
        ("a.test", "{cert: deploy.yml}", "has no `key`"),
        ("a.test", "{cert: deploy.yml, key: gone.pem}", "does not exist"),
    ] {
        folder(host, tls).assert_only_error(7, part);
    }
    let file = "version: 2\nservice: a\nimage: a:1\nhosts: [h1, h2]\nproxy: {host: a, tls: true}\n";
    assert!(Folder::new(file).service().has_peers());
}

#[test]
fn an_own_certificate_is_held_against_its_key_its_names_and_the_date() {
    let good = || issue("*.a.test", 2020, 2100);
    let encrypted = good().1.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    for (host, (cert, key), part) in [
        ("b.a.test", (good().0, good().1), "is not the key of the first certificate"),
        ("b.a.test", (good().0, encrypted), "no passphrase"),
        ("b.a.test", (good().1, good().0), "holds no certificate"),
        ("a.test", good(), "does not cover `a.test`: it is for *.a.test"),
        ("c.b.a.test", good(), "does not cover"),
        ("a.test", issue("a.test", 2020, 2021), "expired at 2021-01-01"),
        ("a.test", issue("a.test", 2099, 2100), "not valid before 2099-01-01"),
    ] {
        let folder = folder(host, OWN).with("cert.pem", &cert).with("key.pem", &key);
        folder.assert_only_error(7, part);
        assert!(!folder.messages().contains(key.lines().nth(1).unwrap()));
    }
}

#[test]
fn one_file_may_hold_both_and_the_key_stays_secret() {
    let (cert, key) = issue("*.a.test", 2020, 2100);
    let folder = folder("[b.a.test, '*.a.test', '*']", "{cert: both.pem, key: both.pem}");
    let shown = format!("{:?}", tls(&folder.with("both.pem", format!("{key}{cert}"))));
    assert!(shown.contains("CERTIFICATE") && !shown.contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_key_in_place_of_its_path_is_not_shown() {
    let (cert, key) = issue("a.test", 2020, 2100);
    let folder = folder("a.test", &format!("{{key: {key:?}, cert: c.pem}}")).with("c.pem", cert);
    folder.assert_only_error(7, "holds the PEM itself");
    assert!(!folder.messages().contains("BEGIN"));
}

#[test]
fn a_command_that_only_looks_needs_no_key() {
    folder("a.test", OWN).load(&ADDRESS).unwrap();
}

/// The file's problems, or else the chain that is served.
fn chain_of(cert: &str, key: &str) -> Result<String, String> {
    let folder = folder("a.test", OWN).with("cert.pem", cert).with("key.pem", key);
    let messages = folder.messages();
    if !messages.is_empty() {
        return Err(messages);
    }
    let CertificateSource::Own(certificate) = tls(&folder).source else { panic!() };
    certificate.load().unwrap();
    Ok(certificate.chain)
}

#[test]
fn an_odd_bundle_is_read_whole() {
    let ((leaf, key), (middle, _)) = (issue("a.test", 2020, 2100), issue("ca.test", 2020, 2100));
    let whole = chain_of(&format!("{leaf}{middle}"), &key).unwrap();
    assert_eq!(whole.matches("BEGIN").count(), 2);
    // As `openssl x509 -trustout` writes it, with its settings after the certificate.
    let trusted = |text: &str| {
        let der = [pem::parse(text).unwrap().contents(), b"\x30\x00"].concat();
        pem::encode(&pem::Pem::new("TRUSTED CERTIFICATE", der))
    };
    for bundle in [
        format!("{}{middle}", leaf.trim_end()),
        format!("\u{feff}{leaf}\u{feff}{middle}"),
        format!("{leaf}{}", trusted(&middle)),
        format!("{}{middle}", trusted(&leaf)),
        format!("{leaf}{}", middle.replace("CERTIFICATE", "X509 CERTIFICATE")),
        format!("{leaf}{}", middle.replace('\n', " \r\n  ")),
        format!("{leaf}{}", middle.replace('\n', "")),
        format!("# The site\n{leaf}Bag Attributes\nsubject=CN = ca.test\n{middle}"),
    ] {
        assert_eq!(chain_of(&bundle, &key).as_ref(), Ok(&whole), "{bundle}");
    }
    let both = format!("{}{}{middle}", leaf.trim_end(), key.trim_end());
    assert_eq!(chain_of(&both, &both), Ok(whole));

    let folder =
        folder("a.test", "{root: r.pem}").with("r.pem", format!("{}{middle}", leaf.trim_end()));
    let CertificateSource::Acme(acme) = tls(&folder).source else { panic!() };
    assert_eq!(acme.root.unwrap().matches("BEGIN").count(), 2);
}

#[test]
fn a_block_that_cannot_be_read_is_refused_by_its_line() {
    let ((leaf, key), (middle, other_key)) =
        (issue("a.test", 2020, 2100), issue("ca.test", 2020, 2100));
    let place = format!("block at line {} that", leaf.lines().count() + 1);
    for (block, problem) in [
        (middle[..200].to_owned(), "has no end"),
        (middle[..200].to_owned() + &middle, "has no end"),
        (middle.replacen("MI", "M?", 1), "is damaged"),
        (middle.replacen("MI", "AA", 1), "is no X.509 certificate"),
        (middle[1..].to_owned(), "does not start with"),
        (middle.replace("-----", "\u{2014}\u{2013}"), "does not start with"),
        (middle.split_once('\n').unwrap().1.to_owned(), "does not start with"),
        (middle.replace("CERTIFICATE", "PKCS7"), "cannot be used"),
    ] {
        let bundle = format!("{leaf}{block}");
        let part = format!("{place} {problem}");
        let messages = chain_of(&bundle, &key).unwrap_err();
        assert!(
            messages.contains("`proxy.tls.cert` has a") && messages.contains(&part),
            "{messages}"
        );
        folder("a.test", "{root: r.pem}").with("r.pem", bundle).assert_only_error(7, &part);
    }
    let messages = chain_of(&leaf, &format!("{key}{other_key}")).unwrap_err();
    assert!(
        messages.contains("is a second key") && !messages.contains(key.lines().nth(1).unwrap())
    );
}
