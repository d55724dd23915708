//! Makes a program that sleeps for ever, for a container of an image that must run none of its own.
//!
//! An image may have no shell, and libraries that cutover's binary cannot use. This program needs
//! nothing of the image, and a few pages of memory.

const LOAD_ADDRESS: u64 = 0x40_0000;
const FILE_HEADER: u16 = 64;
const PROGRAM_HEADER: u16 = 56;

const X86_64: &[&[u8]] = &[
    &[0xb8, 34, 0, 0, 0], // mov eax, SYS_pause
    &[0x0f, 0x05],        // syscall
    &[0xeb, 0xf7],        // jmp to the start
];

const AARCH64: &[&[u8]] = &[
    &[0x00, 0x00, 0x80, 0xd2], // mov x0, 0
    &[0x01, 0x00, 0x80, 0xd2], // mov x1, 0
    &[0x02, 0x00, 0x80, 0xd2], // mov x2, 0
    &[0x03, 0x00, 0x80, 0xd2], // mov x3, 0
    &[0x28, 0x09, 0x80, 0xd2], // mov x8, SYS_ppoll
    &[0x01, 0x00, 0x00, 0xd4], // svc 0
    &[0xfa, 0xff, 0xff, 0x17], // b to the start
];

/// A static ELF file for this machine. None for an architecture that has no release of cutover.
pub fn executable() -> Option<Vec<u8>> {
    let (machine, code) = match std::env::consts::ARCH {
        "x86_64" => (62_u16, X86_64.concat()),
        "aarch64" => (183, AARCH64.concat()),
        _ => return None,
    };
    let headers = u64::from(FILE_HEADER + PROGRAM_HEADER);
    let size = headers + code.len() as u64;
    let fields: &[&[u8]] = &[
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0", // 64 bits, little-endian
        &2_u16.to_le_bytes(),                     // e_type: executable
        &machine.to_le_bytes(),                   // e_machine
        &1_u32.to_le_bytes(),                     // e_version
        &(LOAD_ADDRESS + headers).to_le_bytes(),  // e_entry
        &u64::from(FILE_HEADER).to_le_bytes(),    // e_phoff
        &[0; 12],                                 // e_shoff, e_flags
        &FILE_HEADER.to_le_bytes(),               // e_ehsize
        &PROGRAM_HEADER.to_le_bytes(),            // e_phentsize
        &1_u16.to_le_bytes(),                     // e_phnum
        &[0; 6],                                  // no sections
        &1_u32.to_le_bytes(),                     // p_type: load
        &5_u32.to_le_bytes(),                     // p_flags: read, execute
        &0_u64.to_le_bytes(),                     // p_offset
        &LOAD_ADDRESS.to_le_bytes(),              // p_vaddr
        &LOAD_ADDRESS.to_le_bytes(),              // p_paddr
        &size.to_le_bytes(),                      // p_filesz
        &size.to_le_bytes(),                      // p_memsz
        &0x1_0000_u64.to_le_bytes(),              // p_align
        &code,
    ];
    Some(fields.concat())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_kernel_runs_it_and_it_sleeps() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("bytes"), executable().unwrap()).unwrap();
        // A file that this process wrote may be open in another test's child, and so cannot run.
        let script = "cp bytes idle && chmod +x idle && exec ./idle";
        let mut child =
            Command::new("sh").args(["-c", script]).current_dir(folder.path()).spawn().unwrap();
        let stat = format!("/proc/{}/stat", child.id());
        cutover_testkit::until("it sleeps", || {
            std::fs::read_to_string(&stat).unwrap().contains("(idle) S")
        });
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
