//! The directories that a sandbox's commands can read, beside their workspace.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use crate::{
    base::OptionFault,
    files::{BackendOptions, FilePath, backend::Root, mount::existing_directory, options::HostDirectory},
};

/// What programs need in order to run. Most of `/etc` is left out, since secrets are kept there.
const SYSTEM: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
];
const NAME_LOOKUP: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];

/// The sandbox makes these itself.
const OWN: [&str; 3] = ["/proc", "/dev", Root::WORKSPACE];

pub(super) struct Layout {
    /// Bubblewrap's arguments for the programs and what they need.
    pub system: Vec<OsString>,
    /// Each directory of the host, and where commands see it. One that holds another comes before it.
    pub mounts: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    pub fn new(options: &BackendOptions, config_dir: &Path, shares_network: bool) -> Result<Self, OptionFault> {
        let mut mounts = Vec::new();
        for (at, directory) in options.mounts.iter().flatten().enumerate() {
            let mount = match directory {
                HostDirectory::InPlace(path) => existing_directory(&config_dir.join(path)).map(|it| (it.clone(), it)),
                HostDirectory::Moved { source, target } => moved(&config_dir.join(source), target),
            };
            mounts.push(mount.map_err(|fault| OptionFault::new(at, fault).under("mounts"))?);
        }
        for (prefix, route) in options.routes.iter().filter(|(_, route)| route.mount == Some(true)) {
            // A route without its directory has a fault of its own.
            let Some(source) = route.root_dir.as_ref().map(|it| config_dir.join(it)).filter(|it| it.is_dir()) else {
                continue;
            };
            let mount = moved(&source, &format!("/{prefix}"));
            mounts.push(mount.map_err(|fault| OptionFault::new("mount", fault).under(prefix).under("routes"))?);
        }
        mounts.sort_by(|(_, a), (_, b)| a.cmp(b));

        let lookup = NAME_LOOKUP.into_iter().filter(|_| shares_network);
        let system = match &options.rootfs {
            None => SYSTEM.into_iter().chain(lookup).flat_map(from_host).collect(),
            Some(image) => {
                let fault = |message| OptionFault::new("rootfs", message);
                let image = existing_directory(&config_dir.join(image)).map_err(fault)?;
                let entries = from_image(&image).map_err(|cause| fault(cause.to_string()))?;
                // An image is read-only, so a file can be put only over one that it has.
                let has = |path: &&str| image.join(&path[1..]).symlink_metadata().is_ok_and(|found| found.is_file());
                entries.into_iter().chain(lookup.filter(has).flat_map(from_host)).collect()
            }
        };
        Ok(Self { system, mounts })
    }

    /// Where commands see a directory of the host, if they do.
    pub fn path_of(&self, directory: &Path) -> Option<PathBuf> {
        let seen = |(source, target): &(PathBuf, PathBuf)| Some(target.join(directory.strip_prefix(source).ok()?));
        self.mounts.iter().find_map(seen).map(|path| path.components().collect())
    }
}

fn moved(source: &Path, target: &str) -> Result<(PathBuf, PathBuf), String> {
    let path = FilePath::parse(target).ok().filter(|path| target.starts_with('/') && !path.is_root());
    let path = PathBuf::from(String::from(path.ok_or("the target must be a path below `/`, such as `/skills`")?));
    match OWN.into_iter().find(|own| path.starts_with(own)) {
        Some(own) => Err(format!("nothing can be mounted in `{own}`; choose a path such as `/skills`")),
        None => Ok((existing_directory(source)?, path)),
    }
}

fn from_host(path: &str) -> [OsString; 3] {
    ["--ro-bind-try", path, path].map(OsString::from)
}

/// Each entry at its top by itself, so that the sandbox can put its own beside them.
fn from_image(image: &Path) -> io::Result<Vec<OsString>> {
    let mut arguments = Vec::new();
    for entry in std::fs::read_dir(image)? {
        let entry = entry?;
        let target = Path::new("/").join(entry.file_name());
        if OWN.iter().chain(&["/tmp"]).any(|own| target == Path::new(own)) {
            continue;
        }
        // A link's target is a path in the image, and would be followed on the host if it were bound.
        let (option, source) = match entry.file_type()?.is_symlink() {
            true => ("--symlink", std::fs::read_link(entry.path())?),
            false => ("--ro-bind", entry.path()),
        };
        arguments.extend([option.into(), source.into(), target.into()]);
    }
    Ok(arguments)
}
