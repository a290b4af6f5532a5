//! Who may read stored voices: their owner, and the folder's group if the folder has the setgid bit.

pub use system::{create_folder, restrict, share_with_group};

#[cfg(unix)]
mod system {
    use std::fs::{self, DirBuilder, Permissions};
    use std::io::Result;
    use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
    use std::path::Path;

    const SETGID: u32 = 0o2000;

    pub fn create_folder(folder: &Path) -> Result<()> {
        fs::create_dir_all(folder.parent().unwrap_or(folder))?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }

    /// For a new file that only its owner can read.
    pub fn share_with_group(file: &Path, folder: &Path) -> Result<()> {
        if is_shared(folder)? {
            fs::set_permissions(file, Permissions::from_mode(0o640))
        } else {
            Ok(())
        }
    }

    pub fn restrict(file: &Path, folder: &Path) -> Result<()> {
        let forbidden = if is_shared(folder)? { 0o007 } else { 0o077 };
        let about = file.symlink_metadata()?;
        let mode = about.permissions().mode();
        if about.is_file() && mode & forbidden != 0 {
            fs::set_permissions(file, Permissions::from_mode(mode & !forbidden))?;
        }
        Ok(())
    }

    fn is_shared(folder: &Path) -> Result<bool> {
        Ok(folder.metadata()?.permissions().mode() & SETGID != 0)
    }
}

/// Elsewhere a file takes the rights of its folder, which is in the user's own profile by default.
#[cfg(not(unix))]
mod system {
    use std::io::Result;
    use std::path::Path;

    pub fn create_folder(folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)
    }

    pub fn share_with_group(_file: &Path, _folder: &Path) -> Result<()> {
        Ok(())
    }

    pub fn restrict(_file: &Path, _folder: &Path) -> Result<()> {
        Ok(())
    }
}
