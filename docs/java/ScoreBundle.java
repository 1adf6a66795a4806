import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** Prints the score of each of a bundle's test vectors, and fails if one is not what training gave. */
public class ScoreBundle {
    public static void main(String[] arguments) throws Exception {
        Path bundle = Path.of(arguments[0]);
        JsonObject manifest = read(bundle.resolve("_manifest.json"));
        JsonObject vectors = read(bundle.resolve("test_vectors.json"));
        JsonObject columns = vectors.getAsJsonObject("rows");
        JsonArray expected = vectors.getAsJsonArray("probability");
        JsonArray numeric = manifest.getAsJsonArray("numeric");
        JsonArray categorical = manifest.getAsJsonArray("categorical");

        // Raw values, in the manifest's order. Missing is NaN for a number, and empty text for a category.
        double[][] numbers = new double[expected.size()][numeric.size()];
        String[][] texts = new String[expected.size()][categorical.size()];
        for (int row = 0; row < expected.size(); row++) {
            for (int field = 0; field < numeric.size(); field++) {
                JsonElement value = columns.getAsJsonArray(numeric.get(field).getAsString()).get(row);
                numbers[row][field] = value.isJsonNull() ? Double.NaN : value.getAsDouble();
            }
            for (int field = 0; field < categorical.size(); field++) {
                JsonElement value = columns.getAsJsonArray(categorical.get(field).getAsString()).get(row);
                texts[row][field] = value.isJsonNull() ? "" : value.getAsString();
                // The runtime spells these characters in Java's own way. Vocabularies know that; a hash cannot.
                boolean isHashed = manifest.getAsJsonArray("hashed").contains(categorical.get(field));
                if (isHashed && texts[row][field].codePoints().anyMatch(point -> point == 0 || point > 0xFFFF)) {
                    throw new IllegalArgumentException(categorical.get(field) + " would be hashed wrongly");
                }
            }
        }

        OrtEnvironment runtime = OrtEnvironment.getEnvironment();
        runtime.setTelemetry(false);
        Map<String, OnnxTensor> feed = new HashMap<>();
        if (!numeric.isEmpty()) feed.put("numeric", OnnxTensor.createTensor(runtime, numbers));
        if (!categorical.isEmpty()) feed.put("categorical", OnnxTensor.createTensor(runtime, texts));
        try (OrtSession session = runtime.createSession(bundle.resolve("model.onnx").toString());
                OrtSession.Result result = session.run(feed, java.util.Set.of("probability"))) {
            double[] scores = (double[]) result.get(0).getValue();
            for (int row = 0; row < scores.length; row++) {
                System.out.println(scores[row]);
                if (!(Math.abs(scores[row] - expected.get(row).getAsDouble()) <= 1e-5)) {
                    throw new IllegalStateException("Test vector " + row + " should score " + expected.get(row));
                }
            }
        } finally {
            feed.values().forEach(OnnxTensor::close);
        }
    }

    private static JsonObject read(Path file) throws Exception {
        return JsonParser.parseString(Files.readString(file)).getAsJsonObject();
    }
}
