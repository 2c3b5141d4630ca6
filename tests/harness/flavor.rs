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
    /// The system's own, which on Debian 12 is 10.11.
    MariaDb,
    /// 11.8.
    MariaDb11,
    /// 8.4, or the one that `DDLGATE_TEST_MYSQLD` names.
    MySql,
}

/// conda-forge builds MySQL with utf8mb3 as its default, unlike everyone else.
const MYSQL_FILES: &str = "--character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci \
                           --innodb-redo-log-capacity=8M --innodb-doublewrite=OFF";

impl Flavor {
    pub const ALL: [Self; 3] = [Self::MariaDb, Self::MariaDb11, Self::MySql];

    pub fn is_mariadb(self) -> bool {
        self != Self::MySql
    }

    pub(crate) fn server(self) -> PathBuf {
        match self {
            Self::MariaDb => tool("mariadbd"),
            Self::MariaDb11 => tool("mariadbd-11.8"),
            Self::MySql => {
                let named = env::var_os("DDLGATE_TEST_MYSQLD").map_or_else(|| tool("mysqld-8.4"), PathBuf::from);
                // It looks for its error messages beside the path that it is called by.
                fs::canonicalize(named).unwrap()
            }
        }
    }

    pub(crate) fn settings(self) -> String {
        match self {
            Self::MariaDb | Self::MariaDb11 => "--binlog-format=ROW --log-slave-updates --gtid-strict-mode=ON \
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
        copy_data(&self.template(&name_case), data_dir);
    }

    /// A server takes seconds to make a data directory, so one is kept among the build's files.
    fn template(self, flags: &[&str]) -> PathBuf {
        let for_mariadb = "--skip-test-db --auth-root-authentication-method=normal --innodb-log-file-size=8M";
        let (program, settings) = match self {
            Self::MariaDb => (tool("mariadb-install-db"), for_mariadb.into()),
            Self::MariaDb11 => (tool("mariadb-install-db-11.8"), for_mariadb.into()),
            Self::MySql => (self.server(), format!("--user=root --initialize-insecure {MYSQL_FILES}")),
        };
        let server = self.server();
        let mut key = DefaultHasher::new();
        (&server, fs::metadata(&server).unwrap().modified().unwrap(), &settings, flags).hash(&mut key);
        let template = env::current_exe().unwrap().with_file_name(format!("data-{:x}", key.finish()));
        let lock = File::create(template.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !template.exists() {
            let scratch = tempfile::tempdir_in(template.parent().unwrap()).unwrap();
            initialize(&program, &settings, flags, &scratch.path().join("data"));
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

/// The same on both versions of MariaDB, in a module for each.
#[macro_export]
macro_rules! on_each_mariadb {
    ($($test:ident),+ $(,)?) => {
        mod mariadb_10 {
            $crate::on_flavor!($crate::Flavor::MariaDb, $($test),+);
        }
        mod mariadb_11 {
            $crate::on_flavor!($crate::Flavor::MariaDb11, $($test),+);
        }
    };
}

/// The same on MySQL too.
#[macro_export]
macro_rules! on_every_flavor {
    ($($test:ident),+ $(,)?) => {
        $crate::on_each_mariadb!($($test),+);
        mod mysql_source {
            $crate::on_flavor!($crate::Flavor::MySql, $($test),+);
        }
    };
}
