from sanitizer.rules import RULES


def test_rules_lists_every_rule_with_its_default(main):
    listed = [line.split()[:2] for line in main("rules").stdout.splitlines() if line.split() and line[0] != " "]
    assert [pair for pair in listed if pair[0] in RULES] == [[rule.name, rule.default] for rule in RULES.values()]


def test_rules_with_name_prints_all_details(main):
    rule = RULES["box-tiny"]
    stdout = " ".join(main("rules", "box-tiny").stdout.split())
    assert all(text in stdout for text in (rule.description, rule.impact, rule.remediation))
    assert "--set rules.box-tiny=quarantine|fix|warn|ignore (fix drops the box)" in stdout
