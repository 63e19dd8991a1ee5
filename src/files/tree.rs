use std::path::Path;

use super::{BackendOptions, FilePath, OptionFault};

/// All the files that an agent sees. The default is the state backend alone.
#[derive(Default)]
pub(crate) struct Files;

impl Files {
    pub fn new(_options: &BackendOptions, _config_dir: &Path) -> Result<Self, OptionFault> {
        Ok(Self)
    }

    pub(super) fn shell_reaches(&self, _path: &FilePath) -> bool {
        false
    }
}
