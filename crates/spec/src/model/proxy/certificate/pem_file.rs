//! Splits a PEM file into its blocks, and refuses one of which a part would be left out.
//!
//! The libraries skip what they do not recognise, such as a block that starts in the middle of a line.
//! A chain that lacks its intermediate looks well here, and fails only in clients.

use std::fmt;

use x509_parser::parse_x509_certificate;

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
/// Lines of PEM have 64 characters.
const MIN_BASE64_LINE: usize = 60;

#[derive(Default)]
pub struct PemFile {
    /// DER, in the file's order.
    pub certificates: Vec<Vec<u8>>,
    /// Each with the line that it starts on.
    pub keys: Vec<(usize, pem::Pem)>,
}

/// A PEM block that cannot be used. Only its label is quoted, since the file may hold a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadBlock {
    pub line: usize,
    pub label: Option<String>,
    pub problem: &'static str,
    pub hint: &'static str,
}

const COPY_AGAIN: &str =
    "copy the block again, whole, from `-----BEGIN` to the last dash of `-----END`";

impl fmt::Display for BadBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.label.as_ref().map(|label| format!("`{label}` ")).unwrap_or_default();
        write!(f, "has a {label}block at line {} that {}", self.line, self.problem)
    }
}

impl PemFile {
    pub fn read(text: &str) -> Result<Self, BadBlock> {
        // A comment keeps its line, so that the numbers in messages stay right.
        let is_comment = |line: &str| line.trim_start().starts_with('#') && !line.contains('\r');
        let lines = text.lines().map(|line| if is_comment(line) { "" } else { line });
        let text = lines.collect::<Vec<_>>().join("\n");

        let mut parts = text.split(BEGIN);
        let before = parts.next().unwrap_or_default();
        check_between_blocks(before, 1)?;
        let (mut file, mut line) = (Self::default(), 1 + newlines(before));
        for part in parts {
            let after = file.read_block(part, line)?;
            line += newlines(part);
            check_between_blocks(after, line - newlines(after))?;
        }
        Ok(file)
    }

    /// `text` follows a `-----BEGIN `. Returns what follows the block.
    fn read_block<'a>(&mut self, text: &'a str, line: usize) -> Result<&'a str, BadBlock> {
        let Some((label, rest)) = text.split_once(DASHES).filter(|(label, _)| is_label(label))
        else {
            let problem = "has a damaged first line";
            return Err(BadBlock { line, label: None, problem, hint: COPY_AGAIN });
        };
        let bad = |problem, hint| BadBlock { line, label: Some(label.to_owned()), problem, hint };
        let Some((body, after)) = rest.split_once(&format!("-----END {label}{DASHES}")) else {
            return Err(bad("has no end", COPY_AGAIN));
        };
        let decode = || {
            let base64: String = body.split_whitespace().collect();
            let block =
                pem::parse(format!("{BEGIN}{label}{DASHES}\n{base64}\n-----END {label}{DASHES}"));
            block.map_err(|_| bad("is damaged", COPY_AGAIN))
        };
        match label {
            "CERTIFICATE" | "X509 CERTIFICATE" | "TRUSTED CERTIFICATE" => {
                let mut der = decode()?.into_contents();
                let trailing = match parse_x509_certificate(&der) {
                    Ok((rest, _)) => rest.len(),
                    Err(_) => return Err(bad("is no X.509 certificate", COPY_AGAIN)),
                };
                // OpenSSL puts its own settings of trust after a `TRUSTED CERTIFICATE`.
                if trailing > 0 && label != "TRUSTED CERTIFICATE" {
                    let hint = "give each certificate its own `BEGIN` and `END` lines";
                    return Err(bad("holds more than one certificate's bytes", hint));
                }
                der.truncate(der.len() - trailing);
                self.certificates.push(der);
            }
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" if !body.contains("ENCRYPTED") => {
                self.keys.push((line, decode()?));
            }
            // Tools write these beside a certificate, and nothing that is served depends on them.
            _ if ["KEY", "PARAMETERS", "REQUEST"].iter().any(|end| label.ends_with(end)) => {}
            "PKCS7" | "CMS" => {
                let hint = "convert it: `openssl pkcs7 -print_certs -in FILE`";
                return Err(bad("cannot be used", hint));
            }
            _ => return Err(bad("cannot be used", "remove it, or convert it to a `CERTIFICATE`")),
        }
        Ok(after)
    }
}

/// Notes may stand between blocks, as OpenSSL writes them, but not the remains of a block.
fn check_between_blocks(text: &str, first_line: usize) -> Result<(), BadBlock> {
    for (line, text) in (first_line..).zip(text.lines()) {
        let upper = text.to_ascii_uppercase();
        let is_marker =
            ["BEGIN CERTIFICATE", "END CERTIFICATE"].iter().any(|words| upper.contains(words))
                || text.contains("-----END");
        if is_marker || is_base64(text.trim()) {
            let problem = "does not start with a line such as `-----BEGIN CERTIFICATE-----`";
            return Err(BadBlock { line, label: None, problem, hint: COPY_AGAIN });
        }
    }
    Ok(())
}

/// A fingerprint in hexadecimal does not count.
fn is_base64(line: &str) -> bool {
    line.len() >= MIN_BASE64_LINE
        && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        && !line.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_label(text: &str) -> bool {
    let is_known = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ';
    (1..=40).contains(&text.len()) && text.bytes().all(is_known)
}

fn newlines(text: &str) -> usize {
    text.matches('\n').count()
}
