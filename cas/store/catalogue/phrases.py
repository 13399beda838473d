"""zstd for short values, which are mostly the same words around some ids. Those words are its dictionary."""

import threading

import zstandard

from cas.errors import DamagedError

# Part of the format: a value cannot be read with any other text.
_PHRASES = (
    b'{"type":"build","seconds":0.0,"ref":"","runtime":{"programs":[],"secrets":[],"python":"3.1","git_commit":null},'
    b'"folder":"/build\0["build-v1","",{"":["","output",[[null,"","object","part"]]]},{"":""}]'
    b'{"size":,"logical_id":"","volatile":false}tensor\0["tensor-v1","F32",[],""]'
    b'{"type":"add","ref":null,"message":null,"files":[{"path":".jsonl","unit":"line","rows":,"gaps":[]}],'
    b'"cas":"0.1.0","unicode":"14.0.0","user":"","host":"","time":"2027-01-01T00:00:00+00:00","order":1'
    b'{"id":"","digests":[""],"origins":[{"unit":"line","rows":,"gaps":[]}],"normalized":0,"origin":"remembered"}'
    b'",{"train":"","dev":"","test":""},{"train":,"dev":,"test":},null,{"user":"'
    b'{"mapping":{"input":[["input"]],"reference":null,"group":null,"tags":[],"raw":false,"traces":null},"unicode":"'
    b'["refs/roots/","derivation","dataset",pile\0["pile-v1","","train"]dataset\0["dataset-v1","",{"group":null,'
    b'"input":[["question"]],"raw":false,"reference":["answer"],"tags":[],"traces":null}]'
    b'{"size":,"rows":,"examples":,"chunks":[""],"ranges":[[4294967296,]],"batches":[0]}'
)


class _Contexts(threading.local):
    def __init__(self) -> None:
        words = zstandard.ZstdCompressionDict(_PHRASES, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        bare = zstandard.FORMAT_ZSTD1_MAGICLESS
        settings = zstandard.ZstdCompressionParameters.from_level(1, source_size=300, format=bare, write_content_size=1)
        self.compressor = zstandard.ZstdCompressor(dict_data=words, compression_params=settings)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=words, format=bare)


_contexts = _Contexts()


def compress_short(value: bytes) -> bytes:
    return _contexts.compressor.compress(value)


def decompress_short(frame: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompressobj().decompress(frame)
    except zstandard.ZstdError as error:
        raise DamagedError(f"a compressed value is damaged: {error}") from None
