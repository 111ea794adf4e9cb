import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaAlteration.Op;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/** Limits what a client may write and read: SetQuota SERVERS CLIENT_ID BYTES_PER_SECOND */
public class SetQuota {
    public static void main(String[] arguments) throws Exception {
        var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, arguments[1]));
        var rate = Double.valueOf(arguments[2]);
        var rates = List.of(new Op("producer_byte_rate", rate), new Op("consumer_byte_rate", rate));
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, rates))).all().get();
        }
    }
}
