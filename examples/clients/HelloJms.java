import jakarta.jms.JMSContext;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Qpid JMS: java HelloJms amqp://127.0.0.1:5672 orders */
public final class HelloJms {
  public static void main(String[] arguments) {
    String url = arguments[0];
    String topic = arguments[1];
    try (JMSContext jms = new JmsConnectionFactory(url).createContext()) {
      // JMS cannot set annotations, so the address says which field is the record key.
      jms.createProducer()
          .setProperty("JMSXGroupID", "customer-7")
          .send(jms.createQueue(topic + "?key=group-id"), "one pizza");

      var source = jms.createQueue(topic + "/group.id/kitchen");
      System.out.println(jms.createConsumer(source).receiveBody(String.class));
    }
  }
}
