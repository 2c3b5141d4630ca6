//! `ddlgate tail`.

/// Makes a test of each function for each kind of log.
macro_rules! on_every_log {
    ($($test:ident),+ $(,)?) => {
        on_every_log!(mariadb, MariaDb: $($test),+);
        on_every_log!(mariadb_11, MariaDb11: $($test),+);
        on_every_log!(mysql_source, MySql: $($test),+);
        on_every_log!(mysql_source_without_gtids, MySqlWithoutGtids: $($test),+);
    };
    ($module:ident, $log:ident: $($test:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                super::$test(ddlgate_tests::Log::$log).await;
            })+
        }
    };
}

mod failover;
mod images;
mod lines;
mod logs;
mod output;
mod process;
mod schemas;
mod statements;
mod stops;
pub mod type_cases;
mod types;
