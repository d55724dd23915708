//! Reads HTTP/1 with none of the proxy's code.

use std::io::{self, BufRead, ErrorKind, Read};

#[derive(Debug, Clone, Default)]
pub struct Message {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    Ok(line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?.to_owned())
}

fn read_text(stream: &mut impl Read, length: usize) -> io::Result<String> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(String::from_utf8(bytes).unwrap())
}

/// The last chunk is empty.
pub fn read_chunk(stream: &mut impl BufRead) -> io::Result<String> {
    let length = usize::from_str_radix(&read_line(stream)?, 16).unwrap();
    let chunk = read_text(stream, length)?;
    read_line(stream)?;
    Ok(chunk)
}

pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

impl Message {
    pub fn read_head(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { line: read_line(stream)?, ..Self::default() };
        while let Some((name, value)) = read_line(stream)?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Ok(message)
    }

    pub fn read_body(&mut self, stream: &mut impl BufRead) -> io::Result<()> {
        if let Some(length) = self.header("content-length") {
            self.body = read_text(stream, length.parse().unwrap())?;
        } else if self.header("transfer-encoding").is_some() {
            loop {
                match read_chunk(stream)?.as_str() {
                    "" => break,
                    chunk => self.body += chunk,
                }
            }
        } else if self.line.starts_with("HTTP/") {
            stream.read_to_string(&mut self.body)?;
        }
        Ok(())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn path(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.path().parse().unwrap()
    }
}
