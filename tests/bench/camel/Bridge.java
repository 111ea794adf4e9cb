import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.main.Main;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Queue to Kafka, acknowledged only once Kafka has the record: URL QUEUE BROKERS TOPIC */
public final class Bridge {
  public static void main(String[] arguments) throws Exception {
    var main = new Main();
    var factory = new JmsConnectionFactory("getter", "secret", arguments[0]);
    main.bind("jms", JmsComponent.jmsComponentClientAcknowledge(factory));
    String settings = "&requestRequiredAcks=all&enableIdempotence=true&lingerMs=0";
    main.configure()
        .addRoutesBuilder(
            new RouteBuilder() {
              @Override
              public void configure() {
                from("jms:queue:" + arguments[1])
                    .to("kafka:" + arguments[3] + "?brokers=" + arguments[2] + settings);
              }
            });
    main.run();
  }
}
