"""What `install` makes of a model string."""

import langchain_anthropic
import pytest
from deepagents import graph as deep_graph
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware
from langchain.chat_models import base, init_chat_model
from langchain_openai import ChatOpenAI

from keepthinking.langchain import ChatAnthropic, upstream
from keepthinking.testing import FakeClaude
from tests.langchain.apps import MODEL

Stock = langchain_anthropic.ChatAnthropic
STRING = f"anthropic:{MODEL}"
pytestmark = pytest.mark.usefixtures("fake_claude")


@pytest.mark.parametrize(
    "build",
    [
        lambda: init_chat_model(STRING),
        lambda: init_chat_model(MODEL),
        lambda: init_chat_model(MODEL, model_provider="Anthropic"),
        lambda: init_chat_model(STRING, configurable_fields=["max_tokens"])._model(),
        lambda: ModelFallbackMiddleware(STRING).models[0],
        lambda: SummarizationMiddleware(STRING).model,
        lambda: deep_graph.resolve_model(STRING),
    ],
)
def test_a_string_builds_ours_even_if_it_built_the_stock_class_before(install, build):
    assert type(build()) is Stock
    with install(prompt_cache="1h"):
        assert (type(build()), build().model, build().prompt_cache) == (ChatAnthropic, MODEL, "1h")
    assert type(build()) is Stock


def test_a_configurable_model_from_before_is_ours_too(install, fake_claude):
    model = init_chat_model(max_tokens=100)
    install()
    assert "keepthinking" in model.invoke("Hello.", {"configurable": {"model": STRING}}).response_metadata
    assert fake_claude.last.body["max_tokens"] == 100


def test_other_models_are_left_alone(install):
    install(max_tokens=5)
    model = init_chat_model("openai:gpt-5", api_key="unused")
    assert (type(model), model.max_tokens) == (ChatOpenAI, None)


def test_arguments_beat_options_under_either_name(install):
    install(timeout=5, max_tokens=100, on_mismatch="raise", prompt_cache=False)
    model = init_chat_model(STRING, default_request_timeout=9, max_tokens_to_sample=200, on_mismatch="monitor")
    assert (model.default_request_timeout, model.max_tokens, model.on_mismatch) == (9, 200, "monitor")
    assert model.prompt_cache is False


def test_one_models_arguments_dont_reach_the_next(install):
    install(model_kwargs={"service_tier": "auto"})
    with pytest.warns(UserWarning, match="transferred to model_kwargs"):
        init_chat_model(STRING, unheard_of=1)
    assert init_chat_model(STRING).model_kwargs == {"service_tier": "auto"}


@pytest.mark.parametrize("argument", [{"api_key": "a user's"}, {"base_url": "http://127.0.0.1:0"}])
def test_an_installed_client_never_hides_a_models_own_connection(install, argument):
    api = FakeClaude()
    install(client=api.client())
    with pytest.raises(ValueError, match="Set the connection in one place"):
        init_chat_model(STRING, **argument)
    own = api.client()
    assert init_chat_model(STRING, client=own).client is own


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"on_mismach": "raise"}, TypeError),
        ({"model": MODEL}, TypeError),
        ({"model_name": MODEL}, TypeError),
        ({"on_mismatch": "ignore"}, ValueError),
        ({"secret": "short"}, ValueError),
        ({"capabilities": {"wings": True}}, ValueError),
    ],
)
def test_bad_options_fail_at_once_and_change_nothing(install, options, error):
    with pytest.raises(error, match=next(iter(options))):
        install(**options)
    assert type(init_chat_model(STRING)) is Stock


def test_a_second_call_replaces_the_options_until_it_is_undone(install):
    install(on_mismatch="raise")
    with install(prompt_cache="1h"):
        assert (init_chat_model(STRING).on_mismatch, init_chat_model(STRING).prompt_cache) == ("recover", "1h")
    assert (init_chat_model(STRING).on_mismatch, init_chat_model(STRING).prompt_cache) == ("raise", True)


def test_undoing_works_in_any_order_and_leaves_nothing_behind(install):
    before = base._get_chat_model_creator, deep_graph._build_default_model
    first, second = install(), install(scope="second")
    first.undo()
    first.undo()
    assert init_chat_model(STRING).scope == "second"
    second.undo()
    assert (base._get_chat_model_creator, deep_graph._build_default_model) == before


@pytest.mark.parametrize(
    ("module", "name", "package"),
    [(base, "_get_chat_model_creator", "langchain"), (deep_graph, "_build_default_model", "deepagents")],
)
def test_a_change_upstream_is_a_clear_error(install, monkeypatch, module, name, package):
    with monkeypatch.context() as patch:
        patch.delattr(module, name)
        with pytest.raises(upstream.UpstreamChangedError, match=f"works with {package} .* has no .*{name}"):
            install()
    assert type(init_chat_model(STRING)) is Stock


def test_deepagents_may_be_absent_or_have_no_default_model(install, monkeypatch):
    monkeypatch.delattr(deep_graph, "_build_default_model")
    with monkeypatch.context() as patch:
        patch.setattr(upstream, "find_spec", lambda name: None)
        install().undo()
    monkeypatch.delattr(deep_graph, "get_default_model")
    install()
    assert type(init_chat_model(STRING)) is ChatAnthropic
