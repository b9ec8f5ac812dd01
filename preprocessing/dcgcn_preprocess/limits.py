"""Input beyond these sizes is refused with an error. Each limit is far above any real data that we know.

Attributes:
    MAX_REGIONS: Regions in an image. Bottom-up features have 10 to 100.
    MAX_FEATURE_WIDTH: Values in a region's features. They are stored as float16, so none may exceed 65,504.
    MAX_RELATIONS: Relations in a scene.
    MAX_ATTRIBUTES: Attributes of an object.
    MAX_LABEL_CHARACTERS: Characters in a name, an attribute or a relation.
    MAX_EDGE_ATTR_WIDTH: Values in an edge's `edge_attr`.
    MAX_QUESTION_WORDS: Words in a question.
    MAX_QUESTION_CHARACTERS: Characters in a question.
    MAX_EXTRA_FIELD_CHARACTERS: Characters in a field that is kept for `--by`. A longer one is cut short
        instead of refused, and ends in a hash of all of it.
    MAX_IMAGE_ID_BYTES: Bytes in an image id, as UTF-8.
    MAX_FEATURE_LINE_BYTES: A line of a feature TSV. One with 36 x 2,048 values takes 0.4 MiB.
    MAX_TEXT_LINE_BYTES: A line of JSON Lines, CSV or other text.
    MAX_PIXELS: Pixels in a photo.
    MAX_PHOTO_BYTES: A photo's file, also inside an archive or a table.
    MAX_QUESTIONS: Questions in a split, or rows in a Parquet file.
    MAX_WORKBOOK_BYTES: An xlsx file, unpacked.
    MAX_JSON_BYTES: A JSON file, unpacked.
    MAX_RECORD_CHARACTERS: Characters in one scene, in one question of CLEVR or GQA, or in the average cell of
        a Parquet column.
    MAX_PICKLE_BYTES: A pickled side file or answer list.
    MAX_NPZ_BYTES: An `.npz` file.
    MAX_FOLDS: Folds of a cross-validation.
"""

MAX_REGIONS = 2_048
MAX_FEATURE_WIDTH = 16_384
MAX_RELATIONS = 200_000
MAX_ATTRIBUTES = 256
MAX_LABEL_CHARACTERS = 256
MAX_EDGE_ATTR_WIDTH = 1_024
MAX_QUESTION_WORDS = 256
MAX_QUESTION_CHARACTERS = 4_096
MAX_EXTRA_FIELD_CHARACTERS = 256
MAX_IMAGE_ID_BYTES = 255
MAX_FEATURE_LINE_BYTES = 64 * 2**20
MAX_TEXT_LINE_BYTES = 16 * 2**20
MAX_PIXELS = 150_000_000
MAX_PHOTO_BYTES = 512 * 2**20
MAX_QUESTIONS = 20_000_000
MAX_WORKBOOK_BYTES = 512 * 2**20
MAX_JSON_BYTES = 2 * 2**30
MAX_RECORD_CHARACTERS = 16_000_000
MAX_PICKLE_BYTES = 64 * 2**20
MAX_NPZ_BYTES = 512 * 2**20
MAX_FOLDS = 10_000
