"""Finding copies and near copies of texts. It knows nothing of the store."""
