kind: Config
current-context: a
clusters:
- name: a
  cluster: {server: 'https://a.invalid', certificate-authority: ca.crt}
contexts:
- {name: a, context: {user: b}}
users:
- name: b
  user: &b
    client-key-data: aHVudGVyMg==
- {name: c, user: *b}
