<?php
// A PHP application that says what it was sent.

$files = [];
foreach ($_FILES as $file) {
    if ($file['error'] === UPLOAD_ERR_OK) {
        $hash = 'sha256:' . hash_file('sha256', $file['tmp_name']);
        $files[] = ['name' => $file['name'], 'type' => $file['type'], 'hash' => $hash];
    }
}
$scans = $_SERVER['HTTP_X_CORDON_SCAN_IDS'] ?? null;
header('Content-Type: application/json');
echo json_encode(['files' => $files, 'fields' => $_POST, 'scans' => $scans], JSON_INVALID_UTF8_SUBSTITUTE);
