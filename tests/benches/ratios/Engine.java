import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Properties;

/** Prints each change of the MariaDB at a port of this machine as a line, with Debezium's embedded engine. */
public class Engine {
    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("name", "lines");
        settings.put("topic.prefix", "lines");
        settings.put("connector.class", "io.debezium.connector.mariadb.MariaDbConnector");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", arguments[0]);
        settings.put("database.user", "root");
        settings.put("database.password", "");
        settings.put("database.server.id", "4000");
        settings.put("snapshot.mode", "no_data");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
        settings.put("converter.schemas.enable", "false");
        settings.put("poll.interval.ms", "5");
        DebeziumEngine.create(Json.class)
                .using(settings)
                .notifying(change -> System.out.println(change.value()))
                .build()
                .run();
    }
}
