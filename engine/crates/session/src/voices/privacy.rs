//! Who may read stored voices: their owner, and the folder's group if the folder is setgid.

pub use system::{create_folder, restrict, share_with_group};

#[cfg(unix)]
mod system {
    use std::fs::{self, DirBuilder, Permissions};
    use std::io::Result;
    use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
    use std::path::Path;

    const SETGID: u32 = 0o2000;
    const OWNER_ONLY_FOLDER: u32 = 0o700;
    const GROUP_READABLE_FILE: u32 = 0o640;
    const GROUP_BITS: u32 = 0o070;
    const OTHERS_BITS: u32 = 0o007;

    /// Creates a folder that only its owner can enter. Its parents get the usual permissions.
    pub fn create_folder(folder: &Path) -> Result<()> {
        fs::create_dir_all(folder.parent().unwrap_or(folder))?;
        DirBuilder::new()
            .recursive(true)
            .mode(OWNER_ONLY_FOLDER)
            .create(folder)
    }

    /// Lets the group read a new, private file, if the folder is shared with its group.
    pub fn share_with_group(file: &Path, folder: &Path) -> Result<()> {
        if is_shared(folder)? {
            fs::set_permissions(file, Permissions::from_mode(GROUP_READABLE_FILE))
        } else {
            Ok(())
        }
    }

    /// Takes from a file the permissions that a voice should not have. A link is left alone.
    pub fn restrict(file: &Path, folder: &Path) -> Result<()> {
        let forbidden = if is_shared(folder)? {
            OTHERS_BITS
        } else {
            GROUP_BITS | OTHERS_BITS
        };
        let metadata = file.symlink_metadata()?;
        let mode = metadata.permissions().mode();
        if metadata.is_file() && mode & forbidden != 0 {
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
