//! Expands `%p`, `%h` and `%q{VAR}` in the output's name.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::process::Pid;

/// Replaces `%p` by the pid, `%h` by the host's name, `%q{VAR}` by an environment variable, and `%%` by `%`.
pub fn expand_template(template: &OsStr, pid: Pid) -> Result<PathBuf> {
    let mut path = OsString::new();
    let mut rest = template.as_bytes();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        path.push(OsStr::from_bytes(&rest[..percent]));
        rest = match &rest[percent + 1..] {
            [b'p', after @ ..] => {
                path.push(pid.to_string());
                after
            }
            [b'h', after @ ..] => {
                path.push(nix::unistd::gethostname()?);
                after
            }
            [b'%', after @ ..] => {
                path.push("%");
                after
            }
            [b'q', b'{', after @ ..] if let Some(brace) = after.iter().position(|&byte| byte == b'}') => {
                path.push(variable(OsStr::from_bytes(&after[..brace]), template)?);
                &after[brace + 1..]
            }
            _ => bail!("-o {}: after % write p, h, q{{VAR}} or another %", template.display()),
        };
    }
    path.push(OsStr::from_bytes(rest));
    Ok(path.into())
}

fn variable(name: &OsStr, template: &OsStr) -> Result<OsString> {
    env::var_os(name).with_context(|| {
        format!("-o {} needs the variable {}, which is not set", template.display(), name.display())
    })
}
