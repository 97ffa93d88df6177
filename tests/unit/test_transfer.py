import pytest
from networks import network

from cmlm_plugin.errors import UsageError


def pretrained():
    return network(trained_by="mass", encoder_lang="de,en,fr", decoder_lang="de,en,fr").state_dict()


def test_each_side_takes_its_own_languages_embedding():
    saved, model = pretrained(), network(encoder_lang="fr", decoder_lang="de")
    model.load_state_dict(saved)
    assert model.encoder.embed_languages.weight.equal(saved["encoder.embed_languages.weight"][2:])
    assert model.decoder.embed_languages.weight.equal(saved["decoder.embed_languages.weight"][:1])


def test_a_checkpoint_of_one_language_serves_any_name():
    saved, model = network().state_dict(), network(encoder_lang="article", decoder_lang="title")
    model.load_state_dict(saved)
    assert model.encoder.embed_languages.weight.equal(saved["encoder.embed_languages.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decoder_lang": "it"}, "de, en, fr, but not it.*--decoder-lang"),
        ({"decoder_layers": 3}, "--decoder-layers 2, not 3"),
        ({"encoder_embed_dim": 32}, r"\[25, 16\] there and \[25, 32\] here.*--encoder-embed-dim"),
        ({"encoder_attention_heads": 4}, "--encoder-attention-heads 2, not 4"),
        ({"activation_fn": "relu"}, "--activation-fn gelu, not relu"),
        ({"decoder_ffn_embed_dim": 8}, "--decoder-ffn-embed-dim"),
        ({"max_source_positions": 9}, "--max-source-positions"),
        ({"share_all_embeddings": True}, "--share-all-embeddings"),
        ({"paper_network": True}, "--paper-network"),
    ],
)
def test_a_difference_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        network(**change).load_state_dict(pretrained())


def test_separate_embeddings_are_not_merged():
    saved = network(share_decoder_input_output_embed=True).state_dict()
    with pytest.raises(UsageError, match="separate source and target embeddings"):
        network(share_all_embeddings=True).load_state_dict(saved)


def test_a_later_format_is_refused():
    saved = network().state_dict()
    saved["version_stamp.format"] += 1
    with pytest.raises(UsageError, match="Upgrade cmlm_plugin"):
        network().load_state_dict(saved)
