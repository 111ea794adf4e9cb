import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** TLS from the PEM files of support/certificates.py. */
final class Pem {
  /** `cert` and `key` may be empty. */
  static SSLContext context(String ca, String cert, String key) throws Exception {
    var store = KeyStore.getInstance("JKS");
    var password = new char[0];
    store.load(null, null);
    store.setCertificateEntry("ca", certificate(ca));
    if (!cert.isEmpty()) {
      String text = Files.readString(Path.of(key)).replaceAll("-----.*-----", "");
      var encoded = new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(text));
      var secret = KeyFactory.getInstance("EC").generatePrivate(encoded);
      store.setKeyEntry("own", secret, password, new Certificate[] {certificate(cert)});
    }
    var keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    keys.init(store, password);
    var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(store);
    var context = SSLContext.getInstance("TLS");
    context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
    return context;
  }

  private static Certificate certificate(String path) throws Exception {
    try (InputStream file = Files.newInputStream(Path.of(path))) {
      return CertificateFactory.getInstance("X.509").generateCertificate(file);
    }
  }
}
