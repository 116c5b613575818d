{{- define "cordon.labels" -}}
app.kubernetes.io/name: cordon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a prefix and a map of settings, and gives one environment variable for each. */}}
{{- define "cordon.variables" }}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
{{- $name := print $prefix (upper $key) }}
{{- if kindIs "map" $value }}
{{- include "cordon.variables" (list (print $name "__") $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{- /* Helm would print 50000000 as 5e+07, which JSON does not. Kubernetes reads $$ as $. */}}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
- {name: {{ $name }}, value: {{ $text | replace "$" "$$" | quote }}}
{{- end }}
{{- end }}
{{- end }}
