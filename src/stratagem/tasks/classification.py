"""The base class of the tasks whose label is one of a fixed set of classes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.arrays import FloatArray
from stratagem.tasks.base import Task


class ClassificationTask(Task):
    """A task that encodes each label as its index in `classes`."""

    is_classification = True

    def encode_labels(self, labels: pa.ChunkedArray) -> FloatArray:
        indices = pc.index_in(labels, pa.array(self.classes).cast(labels.type))
        return np.asarray(indices.to_numpy().astype(np.float64))
