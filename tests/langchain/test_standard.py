"""LangChain's standard suites, against the fake and on a model that binds its thinking."""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from keepthinking.langchain import ChatAnthropic
from tests.langchain.apps import MODEL

# The suites ask for a method that the stock class lacks too.
pytestmark = pytest.mark.filterwarnings("ignore:Unrecognized structured output method 'json_mode'")


class TestUnit(ChatModelUnitTests):
    chat_model_class = ChatAnthropic

    @property
    def chat_model_params(self):
        return {"model": MODEL}

    @property
    def init_from_env_params(self):
        return {"ANTHROPIC_API_KEY": "test"}, {"model": MODEL}, {"anthropic_api_key": "test"}


class TestIntegration(ChatModelIntegrationTests):
    chat_model_class = ChatAnthropic
    supports_json_mode = True
    model_override_value = "claude-opus-5-5"

    @pytest.fixture(autouse=True)
    def _fake(self, served_api):
        self.api = served_api

    @property
    def standard_chat_model_params(self):
        return {"max_tokens": 1024}  # these models refuse the suite's temperature

    @property
    def chat_model_params(self):
        return {
            "model": MODEL,
            "base_url": self.api.base_url,
            "api_key": self.api.api_key,
            "secret": "the standard tests' secret",
            "require_finish_signal": True,
        }
