"""One of three consumers that apply the rows in `ddlgate tail`'s output, and a feed's DDLs, to MariaDB or MySQL."""

import argparse
import base64
import contextlib
import decimal
import hashlib
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Container, Iterator, Sequence
from typing import Any

import grpc
import pymysql
from ddlgate.v1 import (
    admin_pb2,
    admin_pb2_grpc,
    consumer_pb2,
    consumer_pb2_grpc,
    query_pb2,
    query_pb2_grpc,
    schema_pb2,
    types_pb2,
)

CONSUMERS = ["0", "1", "2"]
RELEASED = (consumer_pb2.VERDICT_SAFE, consumer_pb2.VERDICT_IN_DOUBT)
# The lines have the rows that triggers and events wrote, so those must not exist on the target.
NOT_RUN = (types_pb2.DDL_KIND_STORED_PROGRAM, types_pb2.DDL_KIND_VIEW, types_pb2.DDL_KIND_SERVER_OBJECT)
PLAIN_SESSION = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00', foreign_key_checks = 0"
NO_SUCH_DATABASE, NO_SUCH_TABLE = 1049, 1146

Line = dict[str, Any]


def quote(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def stored(column: schema_pb2.Column, value: Any, line: Line) -> object:  # noqa: ANN401
    """What to write for a value of a line. The target refuses a geometry or a vector in this form."""
    if column.json and (value is not None or column.name in line.get("json_nulls", {}).get("data", [])):
        return json.dumps(value, default=float)
    if value is not None and column.data_type.endswith(("binary", "blob")):
        return base64.b64decode(value)
    return ",".join(value) if value is not None and column.data_type == "set" else value


def transactions(path: str) -> Iterator[list[Line]]:
    """Follows the file. A watermark comes alone, and an empty list whenever there is nothing new."""
    lines: list[Line] = []
    with open(path, "rb") as file:
        while True:
            text = file.readline()
            if not text.endswith(b"\n"):
                file.seek(-len(text), os.SEEK_CUR)
                yield []
                continue
            with contextlib.suppress(ValueError):  # A kill of tail has cut the line short.
                line = json.loads(text, parse_float=decimal.Decimal)
                lines = lines if line.get("xoffset") else []
                lines.append(line)
                if line.get("commit") or line["type"] == "watermark":
                    yield lines


class Consumer:
    """Applies the rows of the tables whose names hash to it, and each DDL that it is the first to be handed."""

    def __init__(self, channel: grpc.Channel, feed: str, tier: str, name: str, option_file: str) -> None:
        self.gate = consumer_pb2_grpc.ConsumerServiceStub(channel)
        self.query = query_pb2_grpc.QueryServiceStub(channel)
        create = admin_pb2.CreateTierRequest(feed=feed, tier=tier, mode=types_pb2.TIER_MODE_GATED, consumers=CONSUMERS)
        admin_pb2_grpc.AdminServiceStub(channel).CreateTier(create)
        self.me: dict[str, Any] = {"feed": feed, "tier": tier, "consumer": name}
        self.epoch = self.gate.JoinConsumer(consumer_pb2.JoinConsumerRequest(**self.me)).epoch
        self.id = f"{feed}/{tier}/{name}"
        self.target = pymysql.connect(read_default_file=option_file, charset="utf8mb4", autocommit=True)
        # The join has fenced an older process, but not its SQL. The lock is free once its session has ended.
        while self.sql("SELECT GET_LOCK(MD5(%s), 60)", self.id)[0][0] != 1:
            pass
        self.sql("CREATE DATABASE IF NOT EXISTS ddlgate")
        columns = "id VARCHAR(200) PRIMARY KEY, position BIGINT UNSIGNED, ddl VARCHAR(40), fingerprint CHAR(64)"
        self.sql(f"CREATE TABLE IF NOT EXISTS ddlgate.example ({columns})")
        self.sql("INSERT IGNORE INTO ddlgate.example VALUES (%s, 0, '', '')", self.id)
        self.done: int = self.sql("SELECT position FROM ddlgate.example WHERE id = %s", self.id)[0][0]

    def sql(self, statement: str, *values: object) -> Sequence[Any]:
        with self.target.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall()

    def check(self, keys: list[types_pb2.Key], seen_through: int = 0) -> Sequence[consumer_pb2.Decision]:
        request = consumer_pb2.CheckKeysRequest(**self.me, epoch=self.epoch, keys=keys, seen_through=seen_through)
        return self.gate.CheckKeys(request).decisions

    def mark(self, keys: list[types_pb2.Key]) -> None:
        self.gate.MarkApplied(consumer_pb2.MarkAppliedRequest(**self.me, epoch=self.epoch, keys=keys))

    def run(self, path: str) -> None:
        for lines in transactions(path):
            position = int(lines[0]["position"]) if lines else 0
            own = [line for line in lines if line["type"] not in ("ddl", "watermark") and self.owns(line)]
            if own and position > self.done:
                self.apply_rows(own, position)
            elif lines:
                # A promise that this consumer has no more rows at or below it. A DDL waits for all three promises.
                self.check([], seen_through=position)
            else:
                self.settle_pending()

    def owns(self, line: Line) -> bool:
        share = zlib.crc32(quote(line["database"], line["table"]).encode()) % len(CONSUMERS)
        return bool(CONSUMERS[share] == self.me["consumer"])

    def apply_rows(self, lines: list[Line], position: int) -> None:
        tables = [types_pb2.TableName(database=d, name=t) for d, t in {(it["database"], it["table"]) for it in lines}]
        ranges = [types_pb2.RowsKey(table=table, first_position=position, last_position=position) for table in tables]
        keys = [types_pb2.Key(rows=rows) for rows in ranges]
        while (verdicts := {one.verdict for one in self.check(keys, position)}) != {consumer_pb2.VERDICT_SAFE}:
            if verdicts & {consumer_pb2.VERDICT_STALE, consumer_pb2.VERDICT_ALREADY_APPLIED}:
                sys.exit(f"error: the tier is past {position}, and the target is not; give it a new tier")
            self.settle_pending()
        requests = (query_pb2.GetSchemaRequest(feed=self.me["feed"], table=it, position=position - 1) for it in tables)
        columns = {(it.table.database, it.table.name): self.query.GetSchema(it).schema.columns for it in requests}
        self.sql(PLAIN_SESSION)
        self.target.begin()
        for line in lines:
            self.write(line, columns[line["database"], line["table"]])
        # In the rows' own transaction, so that they are applied exactly once.
        self.sql("UPDATE ddlgate.example SET position = %s WHERE id = %s", position, self.id)
        self.target.commit()
        self.done = position
        self.mark(keys)

    def write(self, line: Line, columns: Sequence[schema_pb2.Column]) -> None:
        table, key = quote(line["database"], line["table"]), line["primary_key_columns"]
        if line["type"] not in ("insert", "update", "delete") or not key:
            sys.exit(f"error: {table} has no primary key or a {line['type']} line, which this example cannot apply")

        def clauses(image: Line, names: Container[str]) -> list[str]:
            chosen = [column for column in columns if column.name in names and not column.generation]
            return [f"{quote(it.name)} = {self.target.escape(stored(it, image[it.name], line))}" for it in chosen]

        new = ", ".join(clauses(line["data"], line["data"]))
        where = " AND ".join(clauses(line["data"] | line.get("old", {}), key))
        statements = {
            "insert": f"INSERT INTO {table} SET {new}",
            "update": f"UPDATE {table} SET {new} WHERE {where}",
            "delete": f"DELETE FROM {table} WHERE {where}",
        }
        self.sql(statements[line["type"]])

    def settle_pending(self) -> None:
        """Marks the rows that a killed process had committed, and runs the DDLs that are released."""
        pending = self.query.ListPendingKeys(query_pb2.ListPendingKeysRequest(**self.me, page_size=20)).keys
        if committed := [key for key in pending if key.HasField("rows") and key.rows.last_position <= self.done]:
            self.mark(committed)
        # Any other verdict, and any kind of key that is new to this program, means: wait.
        decisions = self.check([key for key in pending if key.HasField("ddl")])
        released = [decision for decision in decisions if decision.verdict in RELEASED]
        for decision in released:
            if decision.summary.kind not in NOT_RUN:
                self.apply_ddl(decision)
            self.mark([decision.key])
        time.sleep(0 if released else 0.1)

    def apply_ddl(self, decision: consumer_pb2.Decision) -> None:
        """A DDL commits by itself, so what it will change is noted before it runs."""
        statement, ddl = decision.statement, f"{decision.key.ddl.position}.{decision.key.ddl.ordinal}"
        self.sql(PLAIN_SESSION)
        now = self.fingerprint(decision.summary)
        if decision.verdict == consumer_pb2.VERDICT_IN_DOUBT:
            # The coordinator holds back all else that changes these tables, so only this DDL can have done so. If they
            # are as they were, it has not run, or it changes nothing and may run again.
            sql = "SELECT 1 FROM ddlgate.example WHERE id = %s AND ddl = %s AND fingerprint <> %s"
            has_run = self.sql(sql, self.id, ddl, now)
            print(f"the DDL {ddl} was in doubt, and {'had' if has_run else 'had not'} run", flush=True)
            if has_run:
                return
        self.sql("UPDATE ddlgate.example SET ddl = %s, fingerprint = %s WHERE id = %s", ddl, now, self.id)
        if self.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = %s", statement.database):
            self.target.select_db(statement.database)
        collation = statement.variables.get("collation_server", "utf8mb4_general_ci")
        session = (
            statement.sql_mode,
            statement.time_zone or "+00:00",
            collation,
            statement.execute_time.ToMicroseconds(),
        )
        self.sql("SET sql_mode = %s, time_zone = %s, collation_server = %s, timestamp = %s / 1e6", *session)
        self.sql(statement.sql)

    def fingerprint(self, summary: types_pb2.DdlSummary) -> str:
        """The rows count too, since a swap of two tables may change nothing else."""
        questions = [f"SHOW CREATE DATABASE {quote(name)}" for name in summary.databases]
        for name in (quote(table.database, table.name) for table in summary.tables):
            questions += [f"SHOW CREATE TABLE {name}", f"CHECKSUM TABLE {name}"]
        answers = hashlib.sha256()
        for question in questions:
            try:
                # The next AUTO_INCREMENT number may change at a restart.
                answers.update(re.sub(r" AUTO_INCREMENT=\d+", "", repr(self.sql(question))).encode())
            except pymysql.MySQLError as error:
                if error.args[0] not in (NO_SUCH_DATABASE, NO_SUCH_TABLE):
                    raise
        return answers.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feed")
    parser.add_argument("tier", help="created if it is missing")
    parser.add_argument("consumer", choices=CONSUMERS)
    parser.add_argument("lines", help="the file that `ddlgate tail --watermarks` appends to")
    parser.add_argument("target", help="an option file whose group [client] has host, port, user and password")
    args = parser.parse_args()
    with grpc.insecure_channel(os.environ.get("DDLGATE_ENDPOINT", "127.0.0.1:7450")) as channel:
        try:
            Consumer(channel, args.feed, args.tier, args.consumer, args.target).run(args.lines)
        except grpc.RpcError as error:
            sys.exit(f"error: {error.code().name}: {error.details()}")
        except (OSError, pymysql.MySQLError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
