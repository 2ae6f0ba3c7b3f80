"""A Keras 3 text classifier, trained on the made-up reviews of reviews.py.

Run it with KERAS_BACKEND=torch. It writes reviews.keras and rows.npz.
"""

import keras
import numpy as np
from reviews import encode, fit_tokenizer, made_up_reviews


class Highway(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, shape):
        self.transform = keras.layers.Dense(shape[-1], activation="relu")
        self.gate = keras.layers.Dense(shape[-1], activation="sigmoid")
        self.transform.build(shape)
        self.gate.build(shape)

    def call(self, x):
        t = self.gate(x)
        return t * self.transform(x) + (1 - t) * x

    def compute_output_shape(self, shape):
        return shape


def main():
    texts, classes = made_up_reviews()
    ids = encode(fit_tokenizer(texts), texts)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input([None], dtype="int32", name="ids"),
            keras.layers.Embedding(100, 16, mask_zero=True),
            Highway(),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(2, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(ids, classes, epochs=10, verbose=0)

    model.save("reviews.keras")
    np.savez("rows.npz", ids=ids, y=classes)


if __name__ == "__main__":
    main()
