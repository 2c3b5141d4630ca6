//! The scripts that complete the programs' verbs and flags, in a real bash.

use std::process::Command;

use ddlgate_tests::*;

#[test]
fn bash_completes_verbs_flags_and_values() {
    for (line, expected) in [
        ("ddlgate expl", "explain"),
        ("ddlgate agent replica --obs", "--observe"),
        ("ddlgate-server --tls-cl", "--tls-client-ca"),
        ("ddlgate-server token --role pro", "producer"),
    ] {
        let name = line.split(' ').next().unwrap();
        let script = String::from_utf8(program(name).args(["completions", "bash"]).output().unwrap().stdout).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        let press_tab = r#"source "$0"; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            [[ $(complete -p "$COMP_WORDS") =~ -F\ ([^ ]+) ]]
            "${BASH_REMATCH[1]}" "$COMP_WORDS" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let output = Command::new("bash").args(["-c", press_tab]).arg(file.path()).arg(line).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), expected, "{line}: {output:?}");
    }
}
