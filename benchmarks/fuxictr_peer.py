"""FuxiCTR's layers, loader and training loop on ready arrays. It needs an environment of its own.

python fuxictr_peer.py FOLDER SEED    prints the test AUC; benchmarks.held_out writes the folder and calls this

With --on-request, it trains one epoch for each line of input, and prints the validation AUC.
"""

import os
import sys

from fuxictr.features import FeatureMap
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.layers import FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from fuxictr.pytorch.torch_utils import seed_everything

DIM = 16


class Dnn(BaseModel):
    def __init__(self, features: FeatureMap, folder: str) -> None:
        super().__init__(features, verbose=0, model_root=folder, metrics=["AUC"])
        self.vectors = FeatureEmbedding(features, DIM)
        self.network = MLP_Block(features.num_fields * DIM, [256, 128, 64], output_dim=1)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()

    def forward(self, batch: dict) -> dict:
        return {"y_pred": self.network(self.vectors(self.get_inputs(batch)).flatten(1)).sigmoid()}


if __name__ == "__main__":
    folder = sys.argv[1]
    seed_everything(int(sys.argv[2]))
    os.makedirs(f"{folder}/peer", exist_ok=True)  # for its checkpoint
    features = FeatureMap("peer", folder)
    features.load(f"{folder}/features.json", {"embedding_dim": DIM})
    files = {f"{split}_data": f"{folder}/{split}.npz" for split in ("train", "valid", "test")}
    train, valid = RankDataLoader(features, "train", batch_size=512, num_workers=0, **files)
    model = Dnn(features, folder)
    if "--on-request" in sys.argv:
        model.checkpoint_and_earlystop = lambda logs, **_: print(logs["AUC"], flush=True)
        model.load_weights = lambda _: None
        for _ in sys.stdin:
            model.fit(train, epochs=1, validation_data=valid)
        sys.exit()
    model.fit(train, epochs=100, validation_data=valid)
    print(model.evaluate(RankDataLoader(features, "test", batch_size=512, num_workers=0, **files))["AUC"])
