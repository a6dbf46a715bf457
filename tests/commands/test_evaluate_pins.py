"""What `evaluate` says of pins on code that has changed since they were made."""

import pytest

from compiler_opt.policy.pins import Pin
from tests import driving
from tests.plugin import policies

# To inline `say` takes several kilobytes.
SOURCE = f"""
int puts(const char *);
static void say(const char *text) {{ {'puts(text);' * 40} }}
int main(int n, char **words) {{ {''.join(f'say(words[{i}]);' for i in range(20))} }}
"""
EVERY_CALL, LAPSED = '* * compile inline say *', {'gone - compile skip gvn 1': Pin(1)}


@pytest.fixture
def capture(clang, tmp_path):
    (tmp_path / 'main.c').write_text(SOURCE)
    return lambda *link: driving.linked_corpus(tmp_path, clang, ['main.c'], link=link)


def evaluate(corpus, policy, *flags):
    folder = policies.saved(policy, corpus.parent / 'policy')
    return driving.call('evaluate', '--data_path', corpus, '--policy', folder, *flags)


def test_it_says_what_they_save_or_cost_against_the_network(capture):
    corpus = capture()
    alone = evaluate(corpus, policies.inlining_all(), '--json').json
    growth = alone['policy_linked_bytes'] - alone['baseline_linked_bytes']
    assert growth > 2000
    helpful = policies.inlining_all().pinned(policies.by_site(LAPSED | {EVERY_CALL: Pin(0)}))
    assert f'1 of 2 pins still apply. They save {growth:,} bytes' in evaluate(corpus, helpful).out
    harmful = policies.echo().pinned(policies.by_site(LAPSED | {EVERY_CALL: Pin(1)}))
    assert evaluate(corpus, harmful, '--json').json['bytes_saved_by_pins'] == -growth
    assert f'They cost {growth:,} bytes' in evaluate(corpus, harmful).succeeded().out


def test_it_goes_on_if_the_program_links_only_with_them(capture, tmp_path):
    (tmp_path / 'flash.ld').write_text('ASSERT(SIZEOF(.text) < 2000, "the flash is full")')
    corpus = capture(str(tmp_path / 'flash.ld'))
    alone = evaluate(corpus, policies.inlining_all())
    assert alone.status == 1 and 'without this policy' in alone.err and 'flash is full' in alone.err
    pinned = policies.inlining_all().pinned(policies.by_site(LAPSED | {EVERY_CALL: Pin(0)}))
    assert evaluate(corpus, pinned).succeeded().out.endswith('1 of 2 pins still apply.\n')
