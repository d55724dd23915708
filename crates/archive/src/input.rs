//! Reads the input of a restore, and verifies its checksum.

use std::cell::{Cell, RefCell};
use std::io::{self, BufReader, Chain, Cursor, ErrorKind, Read};

use crate::errors;
use crate::format::{self, BUFFER, END, MANIFEST};

/// Read through a shared reference, since the tar reader holds it while its hash is asked for.
pub struct CheckedInput<R> {
    input: RefCell<Chain<Cursor<Vec<u8>>, BufReader<R>>>,
    hasher: RefCell<blake3::Hasher>,
    failed: Cell<bool>,
}

impl<R: Read> CheckedInput<R> {
    /// Refuses an input that does not start as an archive does, with the manifest's name.
    pub fn open(input: R) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(BUFFER, input);
        let expected = [MANIFEST.as_bytes(), b"\0"].concat();
        let mut start = Vec::new();
        input.by_ref().take(expected.len() as u64).read_to_end(&mut start)?;
        if start.is_empty() {
            return Err(errors::empty());
        }
        if !expected.starts_with(&start) {
            return Err(errors::not_an_archive());
        }
        Ok(Self {
            input: RefCell::new(Cursor::new(start).chain(input)),
            hasher: RefCell::default(),
            failed: Cell::new(false),
        })
    }

    /// Tells the tar reader's own complaints from failures of the input that it passes on.
    pub fn explain(&self, error: io::Error) -> io::Error {
        if self.failed.get() { error } else { errors::damaged("a header cannot be read") }
    }

    /// Reads from the end of the checksum's header to the end of the input.
    pub fn verify(&self) -> io::Result<()> {
        let expected = format::checksum_line(&self.hasher.borrow());
        let mut rest = vec![0; expected.len() + format::padding(expected.len() as u64) + END];
        Read::read_exact(&mut &*self, &mut rest)?;
        let Some(zeros) = rest.strip_prefix(expected.as_bytes()) else {
            return Err(errors::damaged("it fails its checksum"));
        };
        let more = self.input.borrow_mut().by_ref().take(1).read_to_end(&mut Vec::new())?;
        if more > 0 || zeros.iter().any(|&byte| byte != 0) {
            return Err(errors::damaged("there is data after its checksum"));
        }
        Ok(())
    }
}

impl<R: Read> Read for &CheckedInput<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = loop {
            match self.input.borrow_mut().read(buffer) {
                // Only `verify` may meet the end. The tar reader would take it for a shorter file.
                Ok(0) if !buffer.is_empty() => break errors::cut_short(),
                Ok(count) => {
                    self.hasher.borrow_mut().update(&buffer[..count]);
                    return Ok(count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break error,
            }
        };
        self.failed.set(true);
        Err(error)
    }
}
