from dcgcn_preprocess.parsing.spacy_parser import SpacyParser as BeneparParser  # noqa: F401
