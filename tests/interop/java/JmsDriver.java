import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** JMS has no annotations and no filters, so it says the same through address options. */
final class JmsDriver extends Driver {
  private Connection connection;
  private Session session;
  private MessageConsumer consumer;
  private Message last;

  public static void main(String[] arguments) throws Exception {
    String frames = arguments[1].isEmpty() ? "" : "?amqp.maxFrameSize=" + arguments[1];
    var driver = new JmsDriver();
    if (!arguments[0].isEmpty()) {
      driver.open(new JmsConnectionFactory(arguments[0] + frames));
    }
    driver.serve();
    driver.connection.close();
  }

  private void open(JmsConnectionFactory factory) throws Exception {
    if (connection != null) {
      connection.close();
    }
    connection = factory.createConnection();
    session = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
    connection.start();
  }

  /** The words are a URL, a mechanism, a user, a password, and the files for TLS. */
  private Object[] connect(String[] words) throws Exception {
    String url = words[1].replaceFirst("^ws", "amqpws") + "?jms.populateJMSXUserID=true";
    var factory = new JmsConnectionFactory(url + option("amqp.saslMechanisms", words[2]));
    if (!words[3].isEmpty()) {
      factory.setUsername(words[3]);
      factory.setPassword(words[4]);
    }
    if (!words[5].isEmpty()) {
      factory.setSslContext(Pem.context(words[5], words[6], words[7]));
    }
    open(factory);
    return new Object[0];
  }

  private static String option(String name, String value) {
    return value.isEmpty() ? "" : "&" + name + "=" + value;
  }

  @Override
  Object[] run(String[] words) throws Exception {
    return switch (words[0]) {
      case "connect" -> connect(words);
      case "kinds" -> kinds(words[1], words[2]);
      case "browse" -> {
        Enumeration<?> all = session.createBrowser(session.createQueue(words[1])).getEnumeration();
        yield new Object[] {Collections.list(all).size()};
      }
      default -> super.run(words);
    };
  }

  /** Sends a text, a bytes and a map message, and describes what comes back. */
  private Object[] kinds(String target, String source) throws Exception {
    TextMessage text = session.createTextMessage("text");
    text.setJMSCorrelationID("c-1");
    text.setShortProperty("small", (short) 7);
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeBytes(new byte[] {0, -1});
    MapMessage map = session.createMapMessage();
    map.setFloat("price", 1.5f);
    map.setBytes("raw", new byte[] {1});
    MessageProducer producer = session.createProducer(session.createQueue(target));
    for (Message message : List.of(text, bytes, map)) {
      producer.send(message);
    }
    consumer = session.createConsumer(session.createQueue(source));
    var textBack = (TextMessage) consumer.receive();
    var bytesBack = (BytesMessage) consumer.receive();
    var mapBack = (MapMessage) consumer.receive();
    return new Object[] {
      textBack.getText(),
      textBack.getJMSCorrelationID(),
      textBack.getJMSMessageID().equals(text.getJMSMessageID()),
      textBack.getObjectProperty("small").getClass().getSimpleName(),
      Arrays.toString(bytesBack.getBody(byte[].class)),
      mapBack.getObject("price").getClass().getSimpleName(),
      Arrays.toString(mapBack.getBytes("raw"))
    };
  }

  @Override
  void send(String address, String body, String key, String partition) throws Exception {
    Message message = session.createTextMessage(body);
    message.setStringProperty("colour", "red");
    if (!key.isEmpty()) {
      message.setStringProperty("JMSXGroupID", key);
    }
    var target = session.createQueue(address + "?key=group-id" + option("partition", partition));
    try (MessageProducer producer = session.createProducer(target)) {
      producer.send(message);
    }
  }

  @Override
  void attach(String address, String partition, String offset, String selector) throws Exception {
    String options = option("partition", partition) + option("offset", offset);
    var source = session.createQueue(address + "?metadata=properties" + options);
    consumer = session.createConsumer(source, selector);
  }

  @Override
  Object[] receive() throws Exception {
    last = consumer.receive();
    return new Object[] {
      last instanceof TextMessage text
          ? text.getText()
          : new String(last.getBody(byte[].class), StandardCharsets.UTF_8),
      last.getIntProperty("kafka_partition"),
      last.getLongProperty("kafka_offset"),
      last.getStringProperty("kafka_key"),
      last.getStringProperty("colour")
    };
  }

  @Override
  void settle(String outcome) throws Exception {
    if (session.getTransacted()) {
      return;
    }
    int type = 1 + List.of("accept", "reject", "release").indexOf(outcome);
    last.setIntProperty("JMS_AMQP_ACK_TYPE", type);
    last.acknowledge();
  }

  @Override
  int drain(String address) throws Exception {
    consumer = session.createConsumer(session.createQueue(address));
    int count = 0;
    for (Message message; (message = consumer.receiveNoWait()) != null; count++) {
      message.acknowledge();
    }
    return count;
  }

  @Override
  void begin() throws Exception {
    session = connection.createSession(Session.SESSION_TRANSACTED);
  }

  @Override
  void end(boolean commits) throws Exception {
    if (commits) {
      session.commit();
    } else {
      session.rollback();
    }
  }

  @Override
  void detach() throws Exception {
    consumer.close();
  }

  @Override
  void temporary() throws Exception {
    session.createTemporaryQueue();
  }
}
