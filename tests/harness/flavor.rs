//! What differs between starting a MariaDB and starting a MySQL.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use crate::tool;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

/// conda-forge builds MySQL with utf8mb3 as its default, unlike everyone else.
const MYSQL_FILES: &str = "--character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci \
                           --innodb-redo-log-capacity=8M --innodb-doublewrite=OFF";

impl Flavor {
    pub(crate) fn server(self) -> PathBuf {
        match self {
            Self::MariaDb => tool("mariadbd"),
            Self::MySql => {
                let named = env::var_os("DDLGATE_TEST_MYSQLD").map_or_else(|| tool("mysqld-8.4"), PathBuf::from);
                // It looks for its error messages beside the path that it is called by.
                fs::canonicalize(named).unwrap()
            }
        }
    }

    pub(crate) fn settings(self) -> String {
        match self {
            Self::MariaDb => "--binlog-format=ROW --log-slave-updates --gtid-strict-mode=ON \
                              --binlog-alter-two-phase=ON --slave-parallel-threads=4 --innodb-log-file-size=8M"
                .into(),
            Self::MySql => format!(
                "{MYSQL_FILES} --mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency=ON --performance-schema=OFF \
                 --innodb-use-native-aio=OFF --secure-file-priv="
            ),
        }
    }

    /// Makes a new data directory.
    pub(crate) fn install(self, data_dir: &Path, flags: &[&str]) {
        let name_case: Vec<&str> =
            flags.iter().copied().filter(|flag| flag.starts_with("--lower-case-table-names")).collect();
        if self == Self::MySql {
            return copy_data(&self.template(&name_case), data_dir);
        }
        let settings = "--skip-test-db --auth-root-authentication-method=normal --innodb-log-file-size=8M";
        initialize(&tool("mariadb-install-db"), settings, &name_case, data_dir);
    }

    /// MySQL takes seconds to make a data directory, so one is kept among the build's files.
    fn template(self, flags: &[&str]) -> PathBuf {
        let (server, settings) = (self.server(), format!("--user=root --initialize-insecure {MYSQL_FILES}"));
        let mut key = DefaultHasher::new();
        (&server, fs::metadata(&server).unwrap().modified().unwrap(), &settings, flags).hash(&mut key);
        let template = env::current_exe().unwrap().with_file_name(format!("mysql-{:x}", key.finish()));
        let lock = File::create(template.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !template.exists() {
            let scratch = tempfile::tempdir_in(template.parent().unwrap()).unwrap();
            initialize(&server, &settings, flags, &scratch.path().join("data"));
            fs::rename(scratch.path().join("data"), &template).unwrap();
        }
        template
    }
}

fn initialize(program: &Path, settings: &str, flags: &[&str], data_dir: &Path) {
    let mut install = Command::new(program);
    install.arg("--no-defaults").args(settings.split(' ')).args(flags);
    install.arg(format!("--datadir={}", data_dir.display()));
    let output = install.arg(format!("--tmpdir={}", data_dir.parent().unwrap().display())).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Copies a stopped server's data for another server.
pub(crate) fn copy_data(from: &Path, to: &Path) {
    assert!(Command::new("cp").args(["-a", "--sparse=always"]).args([from, to]).status().unwrap().success());
    // It holds MySQL's server_uuid, which no two servers may share.
    let _ = fs::remove_file(to.join("auto.cnf"));
}

/// Makes a test of each of these async functions, which take a [`Flavor`] and are in the parent module.
#[macro_export]
macro_rules! on_flavor {
    ($flavor:expr, $($test:ident),+ $(,)?) => {$(
        #[tokio::test]
        async fn $test() {
            super::$test($flavor).await;
        }
    )+};
}
