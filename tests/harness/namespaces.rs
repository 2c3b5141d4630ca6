//! Mounts and networks that only one test sees. They need no root where users may have namespaces.

use std::{env, process::Command, thread};

use crate::{process::PROGRAMS, tool};

const INSIDE: &str = "TEST_IN_NAMESPACES";

/// Outside, it runs the calling test again inside them and returns false, after which that test has only to return.
pub fn is_in_own_namespaces() -> bool {
    if env::var_os(INSIDE).is_some() {
        shell("mount -t tmpfs none /run; ip link set lo up");
        return true;
    }
    let mut command = Command::new(tool("unshare"));
    command.args(["--map-root-user", "--net", "--mount"]).arg(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env(INSIDE, "1").env("TEST_PROGRAMS", &*PROGRAMS).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && printed.contains("1 passed"), "it failed, or user namespaces are not allowed");
    false
}

/// Runs commands that must succeed.
#[track_caller]
pub fn shell(script: &str) {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    let output = Command::new("sh").args(["-ec", script]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}
