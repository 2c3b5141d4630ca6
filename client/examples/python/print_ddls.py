"""A consumer that prints a feed's DDLs, each once it is safe. README.md beside it says how to run it."""

import argparse
import os
import sys

import grpc
from ddlgate.v1 import admin_pb2, admin_pb2_grpc, consumer_pb2, consumer_pb2_grpc, query_pb2, query_pb2_grpc, types_pb2


class Consumer:
    """The only consumer of a gated tier that has no rows."""

    def __init__(self, channel: grpc.Channel, feed: str, tier: str, token: str) -> None:
        self.feed, self.tier = feed, tier
        self.login = (("authorization", f"Bearer {token}"),) if token else ()
        self.gate = consumer_pb2_grpc.ConsumerServiceStub(channel)
        self.query = query_pb2_grpc.QueryServiceStub(channel)
        create = admin_pb2.CreateTierRequest(feed=feed, tier=tier, mode=types_pb2.TIER_MODE_GATED)
        admin_pb2_grpc.AdminServiceStub(channel).CreateTier(create, metadata=self.login)
        # From here on, an older process of this consumer is fenced.
        join = consumer_pb2.JoinConsumerRequest(feed=feed, tier=tier)
        self.epoch = self.gate.JoinConsumer(join, metadata=self.login).epoch

    def run(self) -> None:
        for news in self.query.Watch(query_pb2.WatchRequest(feed=self.feed, tier=self.tier), metadata=self.login):
            # A promise that no rows at or below it are still to come. DDLs wait for it.
            self.check([], seen_through=news.tier.stable_watermark)
            while self.apply_oldest():
                pass

    def check(self, keys: list[types_pb2.Key], seen_through: int = 0) -> list[consumer_pb2.Decision]:
        request = consumer_pb2.CheckKeysRequest(
            feed=self.feed, tier=self.tier, epoch=self.epoch, keys=keys, seen_through=seen_through
        )
        return list(self.gate.CheckKeys(request, metadata=self.login).decisions)

    def apply_oldest(self) -> bool:
        """Returns whether there was anything that did not have to wait."""
        oldest = query_pb2.ListPendingKeysRequest(feed=self.feed, tier=self.tier, page_size=1)
        for decision in self.check(list(self.query.ListPendingKeys(oldest, metadata=self.login).keys)):
            # Any other verdict, and any kind of key that is new to this program, means: wait.
            is_released = decision.verdict in (consumer_pb2.VERDICT_SAFE, consumer_pb2.VERDICT_IN_DOUBT)
            if is_released and decision.key.HasField("ddl"):
                # A real consumer looks at its target here, since an earlier run may have got this far.
                doubt = " (in doubt)" if decision.verdict == consumer_pb2.VERDICT_IN_DOUBT else ""
                print(f"{decision.key.ddl.position}{doubt}: {decision.statement.sql!r}", flush=True)
                mark = consumer_pb2.MarkAppliedRequest(
                    feed=self.feed, tier=self.tier, epoch=self.epoch, keys=[decision.key]
                )
                self.gate.MarkApplied(mark, metadata=self.login)
                return True
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feed")
    parser.add_argument("tier", help="created if it is missing")
    args = parser.parse_args()
    with grpc.insecure_channel(os.environ.get("DDLGATE_ENDPOINT", "127.0.0.1:7450")) as channel:
        try:
            Consumer(channel, args.feed, args.tier, os.environ.get("DDLGATE_TOKEN", "")).run()
        except grpc.RpcError as error:
            sys.exit(f"error: {error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
