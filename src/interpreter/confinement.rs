//! What an interpreter gives up before it reads a program. QuickJS is C, so this assumes that a program can take it over.

use std::{fs::File, io, os::unix::net::UnixDatagram};

use rustix::process::{Resource, Rlimit, nice, setrlimit};

use super::ProgramLimits;

/// The server's own work goes first.
const NICENESS: i32 = 10;

/// There is no way back from this. It fails unless the process then finds that it can open nothing.
pub(super) fn confine(limits: &ProgramLimits) -> io::Result<()> {
    // It fails only if the priority may not be changed, which harms no one's data.
    nice(NICENESS).ok();
    #[cfg(target_os = "linux")]
    lower(Resource::As, linux::address_space(limits)?)?;
    // QuickJS stops a program at the limit itself, and can say where. This is for code that never asks, such as `sort`.
    let cpu_seconds = limits.cpu_time().as_secs() + 1;
    setrlimit(Resource::Cpu, Rlimit { current: Some(cpu_seconds), maximum: Some(cpu_seconds + 1) })?;
    for resource in [Resource::Nofile, Resource::Nproc, Resource::Fsize, Resource::Core] {
        lower(resource, 0)?;
    }
    #[cfg(target_os = "linux")]
    linux::filter_system_calls().map_err(io::Error::other)?;
    match File::open("/").is_ok() || UnixDatagram::unbound().is_ok() {
        true => Err(io::Error::other("it can still open files or sockets")),
        false => Ok(()),
    }
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let to = rustix::process::getrlimit(resource).maximum.map_or(to, |already| already.min(to));
    Ok(setrlimit(resource, Rlimit { current: Some(to), maximum: Some(to) })?)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{collections::BTreeMap, io};

    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    use super::ProgramLimits;

    /// Each is a call, the place of its file descriptor, and what that must be. The process needs only its two pipes, but it
    /// also inherits whatever the server's parent left open.
    const ALLOWED_IF: [(libc::c_long, u8, libc::c_int); 3] =
        [(libc::SYS_read, 0, libc::STDIN_FILENO), (libc::SYS_write, 0, libc::STDOUT_FILENO), (libc::SYS_mmap, 4, -1)];

    /// Memory, clocks and ending.
    const ALLOWED: [libc::c_long; 13] = [
        libc::SYS_brk,
        libc::SYS_mremap,
        libc::SYS_munmap,
        libc::SYS_mprotect,
        libc::SYS_madvise,
        libc::SYS_futex,
        libc::SYS_getrandom,
        libc::SYS_clock_gettime,
        libc::SYS_gettimeofday,
        libc::SYS_rt_sigreturn,
        libc::SYS_sigaltstack,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];

    /// For the calling thread, and an interpreter has no other.
    pub fn filter_system_calls() -> Result<(), seccompiler::Error> {
        let mut allowed = BTreeMap::from(ALLOWED.map(|call| (call, Vec::new())));
        for (call, argument, descriptor) in ALLOWED_IF {
            let descriptor = descriptor.cast_unsigned().into();
            let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, descriptor)?;
            allowed.insert(call, vec![SeccompRule::new(vec![condition])?]);
        }
        let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
        let filter = SeccompFilter::new(allowed, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    }

    /// What the process has mapped already, and room for the program's heap and for copies of what passes the pipes.
    pub fn address_space(limits: &ProgramLimits) -> io::Result<u64> {
        let sizes = std::fs::read_to_string("/proc/self/statm")?;
        let pages: u64 = sizes.split(' ').next().unwrap_or_default().parse().map_err(io::Error::other)?;
        Ok(pages * rustix::param::page_size() as u64 + 8 * limits.memory_bytes() as u64 + (64 << 20))
    }

    #[test]
    fn the_filter_alone_refuses_files_sockets_processes_and_signals() {
        let folder = tempfile::tempdir().unwrap();
        let (old, new) = (folder.path().join("old"), folder.path().join("new"));
        std::fs::write(&old, "kept").unwrap();
        let inherited = std::fs::File::options().read(true).append(true).open(&old).unwrap();
        let itself = rustix::process::getpid();
        let attempts = || {
            [
                std::fs::read(&old).map(drop),
                std::fs::write(&new, ""),
                io::Read::read(&mut &inherited, &mut [0]).map(drop),
                io::Write::write(&mut &inherited, b"more").map(drop),
                std::fs::metadata(&old).map(drop),
                std::net::TcpListener::bind("127.0.0.1:0").map(drop),
                std::os::unix::net::UnixDatagram::unbound().map(drop),
                std::process::Command::new("true").status().map(drop),
                rustix::process::test_kill_process(itself).map_err(io::Error::from),
                std::fs::remove_file(&new),
            ]
            .map(|outcome| outcome.is_ok())
        };
        let filtered = || {
            filter_system_calls().unwrap();
            attempts()
        };
        assert_eq!(attempts(), [true; 10]);
        assert_eq!(std::thread::scope(|scope| scope.spawn(filtered).join().unwrap()), [false; 10]);
    }
}
